"""The release number, in the lowest layer so that any package can import it."""

__version__ = "0.3.0"
