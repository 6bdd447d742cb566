"""Prediction of large batches in Numba. Only `choice` may be imported without it."""
