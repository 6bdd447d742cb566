"""`explain` and the feature importances."""
