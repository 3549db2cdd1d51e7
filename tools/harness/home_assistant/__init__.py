"""The real Home Assistant, as a client of a broker on loopback. See docs/testing.md."""
