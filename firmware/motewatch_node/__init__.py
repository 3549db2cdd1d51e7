"""The firmware: sensors, sampling and the outbox."""
