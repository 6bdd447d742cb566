"""`approximation_curves`: error against size, for several methods."""
