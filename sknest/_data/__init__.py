"""Read the user's X and y, and encode X as the matrix of numbers and codes that a network takes.

A `Table` wraps X. An `Encoder` is learned from it: `parsing` finds the numbers and dates that are
written as text, and then each kind of column in `columns` learns how to encode its own.
"""
