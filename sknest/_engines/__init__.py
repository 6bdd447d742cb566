"""Ways to run one epoch of one member."""
