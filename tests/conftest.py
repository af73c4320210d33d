import signal

import rbmkit  # noqa: F401  # Before torch, which reads the limit that it sets on spinning.

# A suite started as a background job inherits orders to ignore signals, which rbmkit would obey.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
