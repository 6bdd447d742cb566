"""`SmoothApproximator`, for smooth functions."""
