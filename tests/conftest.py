import signal

# A suite started as a background job inherits an order to ignore Ctrl-C, which rbmkit would obey.
signal.signal(signal.SIGINT, signal.default_int_handler)
