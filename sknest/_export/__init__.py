"""A trained model in forms that run without Python."""
