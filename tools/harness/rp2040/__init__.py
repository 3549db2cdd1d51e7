"""MicroPython's rp2 port on an emulated RP2040. See docs/testing.md."""
