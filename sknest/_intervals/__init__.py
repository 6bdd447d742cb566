"""Prediction intervals: how they are fitted on held-out rows, and computed for new ones.

The members' residuals on held-out rows are fitted by a model of their scale, which reads a row's
output, the members' disagreement and the encoded columns. The quantiles of the residuals, in units
of that scale, give the interval. Held-out rows show little about a novel cell: a gap, a new level
or a value beyond the training range. So fitting also measures how far the outputs move when a
column is changed, and such a cell widens its row's interval by that much.

What is stored, and how it predicts:

- interval_model.py: `IntervalModel`, which holds the next two and computes an interval.
- residual_model.py: the scale and the quantiles of one target's residuals.
- novelty.py: the extra deviation of a novel cell, and how it widens an interval.
- novel_cells.py: finds those cells in a table.

How it is fitted:

- fit_intervals.py: the steps, in order. Start here.
- held_out_residuals.py: gathers the residuals from the members' held-out outputs.
- fit_residual_model.py: fits their scale by boosting, and then their quantiles.
- fit_novelty.py: measures the extra deviations, with the next four.
- perturbation.py: the model's outputs for training rows in which one column is changed.
- fit_unknown.py: the deviation for a gap or a new level.
- fit_extrapolation.py: the deviation beyond a column's range, from a sweep along the column.
- extrapolation.py: the formula that turns such a sweep into a deviation.
- discount_novelty.py: takes out what the held-out residuals already include.
"""
