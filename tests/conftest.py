import signal

import rbmkit  # noqa: F401  # Before torch, which reads the limit that it sets on spinning.

# A suite started as a background job inherits an order to ignore Ctrl-C, which rbmkit would obey.
signal.signal(signal.SIGINT, signal.default_int_handler)
