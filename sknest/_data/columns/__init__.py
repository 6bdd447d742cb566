"""The kinds of column: numbers, counters, categories and dates. `base` has their interface."""
