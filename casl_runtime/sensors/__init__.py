"""One module for each kind of sensor, and their bases. A module that is put here is found by itself."""
