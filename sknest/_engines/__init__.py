"""Ways to take the steps of an epoch.

`eager` runs any member in torch, and is the reference for the others. `compiled` runs one member in
Numba, and `full_batch` leaves the steps to a solver. `stacked` runs several members as one torch
model. The epoch loop sees each of them as a `base.MultiMemberEngine`.
"""
