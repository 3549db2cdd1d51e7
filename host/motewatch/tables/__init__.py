"""Integer tables, their cell layouts, and the certificates of their error bounds."""
