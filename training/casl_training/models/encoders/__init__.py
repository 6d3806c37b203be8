"""One module for each kind of sensor: the twin of its module in `casl_runtime.sensors`. It is found by itself."""
