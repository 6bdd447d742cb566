"""Small tools that any package may use. None of them knows what a model is."""
