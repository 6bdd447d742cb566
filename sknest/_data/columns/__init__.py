"""The kinds of column: numbers, counters, categories and dates."""
