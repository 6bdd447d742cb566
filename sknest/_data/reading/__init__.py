"""How a table gets its columns from each kind of container."""
