"""Virtual hardware for MicroPython's unix port: flash, a clock, pins, and a log as the sensor."""
