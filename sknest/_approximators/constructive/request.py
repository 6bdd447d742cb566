"""From the estimator's parameters to the form of its network, and the limits on its size."""

from dataclasses import dataclass

import numpy as np

from sknest._approximators.constructive import automatic_grid, forms
from sknest._approximators.constructive.forms import CompactForm, PaperForm, TheoremForm
from sknest._approximators.constructive.grid import CellGrid
from sknest._approximators.training_points import TrainingPoints
from sknest._certify.modulus import Modulus
from sknest.exact import Network
from sknest.exact._checks import check_size
from sknest.exact._domain import FLOAT64, Rounding
from sknest.exact._numbers import ceil_root, describe

MAX_N = 2**53
# Grids for samples are coarse, so a level as large as a step between cells would spoil them.
_DIGITS_PER_SAMPLED_CELL = 8
# The share of tol that the grid may use up. For a function, the remainder covers rounding. For
# samples, it covers the gaps between them.
_FUNCTION_SHARE = 1 - 2**-7
_SAMPLES_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class NetworkRequest:
    """The parameters of `ConstructiveApproximator` that decide its grid and its network."""

    box: np.ndarray
    height: int
    n: int | None
    tol: float | None
    noise: float
    modulus: Modulus | None
    construction: str
    everywhere: bool
    max_cells: int

    @property
    def is_automatic(self) -> bool:
        return self.n is None and self.tol is None

    def form_for_function(self, total_noise: float, rounding: Rounding = FLOAT64) -> TheoremForm:
        """Plan the network for a function. `total_noise` includes the error from `rounding`."""
        if self.is_automatic:
            raise ValueError("fit_function needs either n or tol, but both are None. Pass one.")
        if self.n is not None:
            return self._form_for_n(self.n, digits_per_cell=1)
        return self._form_for_tol(_FUNCTION_SHARE, total_noise, rounding)

    def form_for_samples(self, samples: TrainingPoints) -> TheoremForm:
        if self.construction == "paper":
            raise ValueError(
                "construction='paper' serves fit_function only. For samples, use 'compact'."
            )
        if self.n is not None:
            return self._form_for_n(self.n, _DIGITS_PER_SAMPLED_CELL)
        if self.tol is not None:
            return self._form_for_tol(_SAMPLES_SHARE, self.noise, FLOAT64)

        max_cells = min(self.max_cells, automatic_grid.MAX_AUTOMATIC_CELLS)
        shape = None
        # With a modulus, finer cells only tighten the certificate. Without, they follow the noise.
        if self.modulus is not None:
            shape = automatic_grid.dense_shape(np.ptp(self.box, axis=1), len(samples.X), max_cells)
        if shape is None:
            shape = automatic_grid.greedy_shape(self.box, samples.X, samples.Y, max_cells)
        grid = CellGrid(self.box, shape)
        return CompactForm(grid, self.height, self.everywhere, None, _DIGITS_PER_SAMPLED_CELL)

    def check_limits(self, form: TheoremForm, n_outputs: int) -> None:
        """Refuse a form whose network would be too large."""
        if form.grid.n_cells > self.max_cells:
            raise ValueError(
                f"This request needs {describe(form.grid.n_cells)} cells, but max_cells is "
                f"{self.max_cells:,}. {self._advice}, or raise max_cells."
            )
        if form.n is not None and form.n > MAX_N:
            raise ValueError(f"n must be at most 2**53, but is {describe(form.n)}. {self._advice}.")
        advice = self._advice
        if self.everywhere:
            advice += ", or use everywhere=False"
        if self.construction == "paper":
            advice += ", or use construction='compact'"
        if n_outputs > 1:
            advice += ", or use fewer outputs"
        form.check_size(n_outputs, f"{advice}.")

    def check_copies(self, network: Network, n_outputs: int) -> None:
        """Refuse to go on, if every output's network may be as large as this one."""
        n_weights = sum(len(neuron._terms) for neuron in network._stored_neurons())
        check_size(
            n_weights=n_outputs * n_weights,
            n_bits=n_outputs * network.n_bits,
            advice=f"{self._advice}, or use fewer outputs.",
        )

    def cause_of_one_cell(self) -> str | None:
        """Say why the grid has one cell, or return None if it could not have more."""
        if self.max_cells == 1 or not np.ptp(self.box, axis=1).any():
            return None
        if self.n is not None:
            n_axes = len(self.box)
            least_n = describe(ceil_root(2**n_axes, self.height + 1))
            return (
                f"n={self.n} cuts none of the {n_axes} axes. Two cells along each need n={least_n}"
            )
        if self.tol is not None:
            return f"tol={self.tol} asks for no more. Check its units and those of the modulus"
        return "no finer grid predicted left-out samples better. Pass n to choose one"

    @property
    def _advice(self) -> str:
        """The way to ask for a smaller network."""
        if self.n is not None:
            return "Lower n or height"
        if self.tol is not None:
            return "Raise tol"
        return "Lower max_cells"

    def _form_for_n(self, n: int, digits_per_cell: int) -> TheoremForm:
        if self.construction == "paper":
            grid = forms.theorem_grid(self.box, n, self.height, cut_flat_axes=True)
            return PaperForm(grid, self.height, self.everywhere, n)
        grid = forms.theorem_grid(self.box, n, self.height, cut_flat_axes=False)
        return CompactForm(grid, self.height, self.everywhere, n, digits_per_cell)

    def _form_for_tol(self, share: float, total_noise: float, rounding: Rounding) -> TheoremForm:
        """Return the smallest form whose error takes this share of what noise leaves of `tol`."""
        modulus = self.modulus
        if modulus is None or self.tol is None:
            raise ValueError(
                f"tol={self.tol} can be guaranteed only for a known modulus of continuity. "
                "Pass lipschitz or modulus too, or pass n instead."
            )
        allowed = total_noise + (self.tol - total_noise) * share

        def suffices(form: TheoremForm) -> bool:
            return form.worst_error(modulus, total_noise) <= allowed

        form: TheoremForm | None
        if self.construction == "paper":
            form = forms.smallest_paper_form(suffices, self.box, self.height, self.everywhere)
        else:
            form = forms.smallest_compact_form(
                suffices, self.box, self.height, self.everywhere, self.max_cells
            )
        if form is None:
            advice = "Raise tol, or compute f in float64" if rounding.is_coarse else "Raise tol"
            raise ValueError(
                f"tol={self.tol} is out of reach: it needs over 2**48 cells along an axis, or is "
                f"under the error that noise={self.noise} and {rounding.name} rounding leave. "
                f"{advice}."
            )
        return form
