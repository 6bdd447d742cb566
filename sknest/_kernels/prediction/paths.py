"""The first layer along the paths of `explain`."""

from numpy import ndarray

from sknest._kernels.decorators import taped
from sknest._kernels.simd import TILE, fma, load_wide, store


@taped
def take_steps(
    indptr: ndarray,
    indices: ndarray,
    signs: ndarray,
    terms: ndarray,
    places: ndarray,
    first: int,
    n_steps: int,
    sums: ndarray,
    out: ndarray,
) -> None:
    """Add each step's terms to its path's row of ``sums``, and copy the result to ``out``.

    The first three arrays are a CSR matrix with a row for each step, and a column for each row of
    ``terms``. The block has the steps from ``first`` on, and ``places`` holds each step's path.
    """
    for row in range(n_steps):
        step = first + row
        place = places[step]
        for column in range(0, sums.shape[1], TILE):
            total = load_wide(sums, place, column)
            for entry in range(indptr[step], indptr[step + 1]):
                total = fma(load_wide(terms, indices[entry], column), signs[entry], total)
            store(sums, place, column, total)
            store(out, row, column, total)
