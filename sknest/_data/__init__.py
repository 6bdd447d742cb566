"""A table in, a matrix out."""
