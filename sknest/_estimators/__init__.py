"""The scikit-learn face: parameters, table input, targets and devices."""
