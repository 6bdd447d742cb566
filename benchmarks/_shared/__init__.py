"""What several benchmarks use: data, other estimators, and ways to print and draw."""
