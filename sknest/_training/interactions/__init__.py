"""The search for pairs of columns that act together: a member's terms, and a model's crosses."""
