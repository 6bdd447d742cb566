"""A model as the searches see it."""

from typing import Protocol

import numpy as np

from sknest._utils.affine_form import AffineForm, Basis

MAX_QUADRATIC_FEATURES = 12  # With more, forms have no quadratic terms, which grow as their square.
_MAX_PRODUCTS = 2**39  # The multiplications that all the tiles together may take.
_MIN_PRODUCTS_PER_TILE = 2**17  # A tile counts as this many at least, for its overhead.
_MAX_TILE_VALUES = 2**26  # The numbers that all the tiles together may hold.


class TileEncloser(Protocol):
    """Encloses a model's outputs over tiles, whose corners have the shape (n_tiles, n_axes)."""

    basis: Basis
    n_weights: int

    def __call__(self, low: np.ndarray, high: np.ndarray) -> AffineForm: ...

    def with_causes(self, low: np.ndarray, high: np.ndarray) -> tuple[AffineForm, np.ndarray]:
        """Also return about how much of the remainder each axis causes, in the slopes' shape."""


class EnclosedModel:
    """Predicts at points of a box, and encloses the predictions over its tiles.

    `input_scales` says how far a unit step along each axis moves the network's inputs. For some
    axes, `jumps` has the floats after which the model may jump.
    """

    def __init__(
        self,
        enclose: TileEncloser,
        n_outputs: int,
        input_scales: np.ndarray,
        jumps: dict[int, np.ndarray],
    ) -> None:
        self.enclose = enclose
        self.input_scales = input_scales
        self.jumps = jumps

        plane_size = len(input_scales) + 2  # A centre, a slope for each axis, and a remainder.
        products_per_tile = enclose.n_weights * (plane_size + n_outputs + 1)
        self.max_tiles = min(
            _MAX_PRODUCTS // max(products_per_tile, _MIN_PRODUCTS_PER_TILE),
            _MAX_TILE_VALUES // (plane_size * (n_outputs + 2)),
        )

    def predict(self, points: np.ndarray) -> np.ndarray:
        """Return an array of shape (n_points, n_outputs). Raise ValueError if it overflows."""
        raise NotImplementedError
