"""A normal distribution of the errors at some rows, as a sum of independent parts."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np


class ErrorTerm(NamedTuple):
    """An error of ``amplitude * (z @ shapes)``, for a standard normal vector z."""

    amplitude: np.ndarray  # (n_outputs, n_rows)
    shapes: np.ndarray  # (n_shapes, n_outputs or 1, n_rows)

    @classmethod
    def of_one_shape(cls, errors: np.ndarray) -> Self:
        return cls(errors, np.ones((1, 1, errors.shape[1])))


class Spread(NamedTuple):
    """The errors of the encoded outputs."""

    terms: list[ErrorTerm]
    independent: np.ndarray  # (n_outputs, n_rows): the variance that no two cells share.

    @classmethod
    def concatenate(cls, chunks: list[Self]) -> Self:
        """Join the spreads of several chunks of rows."""
        terms = [
            ErrorTerm(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))
            for parts in zip(*(chunk.terms for chunk in chunks), strict=True)
        ]
        return cls(terms, np.hstack([chunk.independent for chunk in chunks]))

    def variance(self) -> np.ndarray:
        """Return an array of shape (n_outputs, n_rows)."""
        variance = self.independent.copy()
        for amplitude, shapes in self.terms:
            variance += amplitude**2 * np.einsum("sor,sor->or", shapes, shapes)
        return variance

    def covariance(self, output: int) -> np.ndarray:
        """Return one output's covariance between the rows."""
        factors = [np.empty((0, self.independent.shape[1]))]
        for amplitude, shapes in self.terms:
            factors.append(amplitude[output] * shapes[:, output % shapes.shape[1]])
        factor = np.concatenate(factors)
        covariance = factor.T @ factor
        covariance[np.diag_indices_from(covariance)] += self.independent[output]
        return covariance

    def draw_normals(self, n_samples: int, rng: np.random.RandomState) -> list[np.ndarray]:
        """Draw each term's z. They make the same functions in every chunk of rows."""
        return [rng.normal(size=(len(shapes), n_samples)) for _, shapes in self.terms]

    def sample(
        self, normals: list[np.ndarray], n_samples: int, rng: np.random.RandomState
    ) -> np.ndarray:
        """Return errors of shape (n_outputs, n_rows, n_samples)."""
        errors = rng.normal(size=(*self.independent.shape, n_samples))
        errors *= np.sqrt(self.independent)[..., None]
        for (amplitude, shapes), z in zip(self.terms, normals, strict=True):
            errors += amplitude[..., None] * np.tensordot(shapes, z, axes=(0, 0))
        return errors


SpreadFunction = Callable[[np.ndarray], Spread]
"""Takes encoded rows."""
