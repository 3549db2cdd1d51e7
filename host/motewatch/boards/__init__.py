"""Boards: their ports, the files they run, flashing, recording, and the virtual board."""
