"""The features that an alarm can watch, fitted to recordings and computed by the core's kernels."""
