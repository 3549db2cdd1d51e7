"""From a feature's normal values and a target average run length to a class and a threshold."""
