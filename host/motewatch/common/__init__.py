"""Errors, units, file I/O and type aliases that every other package may use."""
