"""The engine that trains in Numba."""
