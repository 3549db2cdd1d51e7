"""The spec of each kind of design, as plain data. `motewatch.synthesis` solves them."""
