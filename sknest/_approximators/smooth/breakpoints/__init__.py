"""The search behind ``breakpoints="auto"``.

`search` holds the method: what a cut costs, where the best one lies, and the top-down division.
`of_samples` applies it to the samples that `fit` was given. `of_function` applies it to samples
that it takes from a function, in ever narrower windows.
"""
