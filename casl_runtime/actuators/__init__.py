"""One module for each kind of actuator, and their base. A module that is put here is found by itself."""
