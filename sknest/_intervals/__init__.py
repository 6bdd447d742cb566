"""Prediction intervals: how they are fitted on held-out rows, and computed for new ones."""
