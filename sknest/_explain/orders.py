"""The orders in which the columns take the explained row's values.

An order is given by its ranks: for each column, the step at which its turn comes. Each background
row has an endless sequence of orders, which depends on nothing but its position and the number of
columns. So an explained row gets the same orders whichever others are explained with it.
"""

from functools import lru_cache

import numpy as np

from sknest._data.row_hashes import row_hashes

_N_BALANCED = 64  # After so many orders, the columns are shuffled anew.
_N_CANDIDATES = 1024
_MAX_BALANCED_COLUMNS = 32  # With more, the search is slow, and finds little better than chance.
_SIMILARITY_SHARPNESS = 4.0  # A larger one gives more weight to interactions of many columns.
_N_SEEDS = 2**29  # Times the columns, this stays within the 40 bits of a float that are hashed.


def draw_ranks(background_rows: np.ndarray, indices: np.ndarray, n_columns: int) -> np.ndarray:
    """Return the order with each index in its background row's sequence, as (n_orders, n_columns).

    A sequence repeats the `balanced_ranks`, each time with the columns shuffled. So any one order
    is uniformly random, and the errors of different background rows cancel.
    """
    repeats, places = np.divmod(indices, _N_BALANCED)
    n_repeats = repeats.max() + 1
    distinct, inverse = np.unique(background_rows * n_repeats + repeats, return_inverse=True)
    shuffles = _shuffles(*np.divmod(distinct, n_repeats), n_columns)
    return balanced_ranks(n_columns)[places[:, None], shuffles[inverse]]


def draw_lone_ranks(background_rows: np.ndarray, n_columns: int) -> np.ndarray:
    """Return the orders of background rows that get only one path each.

    They share one sequence, and every second takes the reverse of its neighbour's order.
    """
    indices, is_reversed = np.divmod(background_rows, 2)
    ranks = draw_ranks(np.zeros_like(indices), indices, n_columns)
    return np.where(is_reversed[:, None], n_columns - 1 - ranks, ranks)


def _shuffles(background_rows: np.ndarray, repeats: np.ndarray, n_columns: int) -> np.ndarray:
    """Sort the columns by a hash. Unlike a generator's draws, it is the same in any batch."""
    seeds = row_hashes(np.column_stack([background_rows, repeats]).astype(np.float64))
    # The hash of a row is a sum over its cells. So the column goes into the same cell as the seed,
    # or all shuffles would be rotations of one.
    keys = (seeds % _N_SEEDS)[:, None] * float(n_columns) + np.arange(n_columns)
    return row_hashes(keys.reshape(-1, 1)).reshape(-1, n_columns).argsort()


@lru_cache(maxsize=16)
def balanced_ranks(n_columns: int) -> np.ndarray:
    """Return some orders, of which any leading ones are spread evenly over all that there are.

    This is kernel herding: each order is the candidate that is least like those before it. An order
    and its reverse count as the same, since paths take both.
    """
    rng = np.random.default_rng(0)
    if n_columns > _MAX_BALANCED_COLUMNS:
        return _random_rotations(_N_BALANCED // 2, np.array([0, n_columns // 2]), n_columns, rng)

    candidates = _random_rotations(_N_CANDIDATES // n_columns, np.arange(n_columns), n_columns, rng)
    # For each column and candidate: 1 for the columns that come before it, and -1 for those after.
    sides = np.sign(candidates.T[:, :, None] - candidates).astype(np.float32)
    # Whole numbers, so that ties between candidates are broken alike on every machine.
    agreements = np.arange(n_columns)
    similarities = (1000 * np.cosh(_SIMILARITY_SHARPNESS * agreements / n_columns)).astype(np.int64)

    total_similarities = np.zeros(len(candidates), dtype=np.int64)
    chosen = []
    for _ in range(_N_BALANCED):
        best = total_similarities.argmin()
        chosen.append(best)
        agreement = abs(sides @ sides[:, best, :, None])[:, :, 0].astype(np.intp)
        total_similarities += similarities[agreement].sum(axis=0)
    return candidates[chosen]


def _random_rotations(
    n_orders: int, shifts: np.ndarray, n_columns: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw some orders, and rotate each by all the shifts, so that a column is early and late."""
    ranks = rng.random((n_orders, 1, n_columns)).argsort()
    return ((ranks + shifts[:, None]) % n_columns).reshape(-1, n_columns)
