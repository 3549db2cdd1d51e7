"""Log parsing, and the recordings and signal description that a design takes from logs."""
