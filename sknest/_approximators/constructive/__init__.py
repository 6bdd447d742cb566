"""`ConstructiveApproximator`, for Lipschitz functions."""
