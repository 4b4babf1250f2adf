"""Hand-written forward and backward passes of the one-layer models, for one CPU core."""
