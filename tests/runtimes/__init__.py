"""The pytest plugin that offers the rigs of `tools.harness` as fixtures."""
