"""Generated machines and faults, and the criteria that a default alarm design must meet on them."""
