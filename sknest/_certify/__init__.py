"""Proofs of a bound on a network's error, for `certify` and `CertifiedApproximator`.

- formula_search.py, search.py: branch and bound, against a formula and against a black box.
- goal.py: what a search aims at. model.py: the network as a search sees it.
- ensemble.py, enclosure.py, chord_error.py, smooth_chord_error.py: a trained regressor over a tile.
- target.py, tiles.py, lipschitz.py: a black box's samples, and what they prove.
- modulus.py, contradictions.py: statements of continuity, and samples that refute them.
"""
