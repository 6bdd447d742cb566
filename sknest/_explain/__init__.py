"""`explain` and the feature importances.

`explain` estimates Shapley values by sampling orders of the columns. For each order it starts from
a background row, and puts in the explained row's values one column at a time. A row on the way is
a masked row, and the change in prediction at a step is that column's contribution. The importances
need no masked rows: they come from one backward pass over pairs of training rows, during ``fit``.

- explain.py: the public function, which checks its arguments and chooses one of two predictors.
- shapley.py: decides how many orders to take, and averages the contributions.
- orders.py: draws the orders.
- masked_rows.py: the predictor for any model. It builds the masked rows and calls ``predict``.
- folded_predictor.py: the fast predictor for sknest's own models, which builds no rows.
- path_steps.py: what each step changes in a member's first layer.
- path_member.py: a member's outputs at those steps, in NumPy.
- compiled_member.py: the same in Numba. It is imported only when that pays.
- feature_importances.py: draws the training rows for ``feature_importances_``.
- deeplift.py: DeepLIFT's backward pass through the folded members.
"""
