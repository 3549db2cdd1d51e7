"""The data models of specs and design files."""
