"""Test rigs: the interpreters, emulators and stand-ins that run the code of a board."""
