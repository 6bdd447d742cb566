"""The network of the NestNet approximation theorem, as a scikit-learn regressor."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sknest import _rules as rules
from sknest._approximation import forms, scattered
from sknest._approximation.forms import CompactForm, Form, PaperForm
from sknest._approximation.grid import Grid
from sknest._approximation.modulus import MARGIN, Modulus, float_slack, grid_pairs, steepest_slope
from sknest._approximation.neighbours import sample_pairs
from sknest._approximation.progress import blocks, stage
from sknest._estimators.approximator import Approximator
from sknest._io.migrations import State
from sknest._io.records import array, entry
from sknest._rules import parameter
from sknest.exact import Network
from sknest.exact._checks import MAX_HEIGHT
from sknest.exact._domain import Target, sample
from sknest.exact._numbers import describe
from sknest.exact.paper._theorem import parameter_bound

_MAX_N = 2**53
# Grids chosen from data are coarse, so a level as large as a step would spoil them.
_DIGITS_PER_SAMPLED_CELL = 8


class _Table(NamedTuple):
    grid: Grid
    values: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.values[self.grid.locate(X)]


@dataclass(eq=False, repr=False, kw_only=True)
class ConstructiveApproximator(Approximator[_Table]):
    """The NestNet of Shen, Yang and Zhang's Theorem 2.1, with exact weights and a proved error.

    The network is constant on each cell of a grid, and holds the ``n**(height + 1)`` cell values
    in O(n) rational parameters. `predict` looks the cell up instead of running the layers, and
    returns the correctly rounded output of `network_` at every float64 input.

    Parameters
    ----------
    height : int, default=2
        The height of the network, from 1 (a plain ReLU network) to 64.
    n : int, default=None
        The theorem's n. Each of the d axes is cut into ``floor(n**((height + 1) / d))`` cells.
    tol : float, default=None
        The error to guarantee, in place of `n`. It needs `lipschitz` or `modulus`. With neither
        `n` nor `tol`, `fit` chooses the grid from the data.
    lipschitz : float, default=None
        A constant L with ``abs(f(x) - f(y)) <= L * norm(x - y)**holder_exponent``. Distances are
        Euclidean, in the features' own units.
    holder_exponent : float, default=1.0
        That exponent, in (0, 1].
    modulus : callable, default=None
        A modulus of continuity, in place of `lipschitz`: a non-decreasing function from an array
        of distances to bounds on ``abs(f(x) - f(y))``.
    noise : float, default=0.0
        The most by which a value in `y`, or from `f`, can differ from the target.
    bounds : sequence of (low, high), default=None
        The box, with one pair for each feature. `fit` defaults to the range of the data.
    construction : {"compact", "paper"}, default="compact"
        "paper" follows the proof lemma by lemma, and serves `fit_function` only. "compact" gives
        the same guarantee with far fewer parameters.
    everywhere : bool, default=False
        Whether to take a median of shifted copies, so that the bound holds at every real point of
        the box. Without it, the bound holds at every float64 point.
    max_cells : int, default=4_194_304
        A request for more cells is refused. So is one for a network of over ``2**30`` bits, or
        over two million non-zero weights.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    network_ : sknest.exact.Network
        The network, with rational weights.
    n_parameters_ : int
        Its size by the paper's Eq. 3.
    n_bits_ : int
        The bits in all its weights.
    error_bound_ : float
        A bound on ``abs(f(x) - network_(x))`` over the box, which covers `predict` too. It is an
        estimate if no modulus was stated, and infinite if the samples contradict the one stated.
    certified_ : bool
        Whether `error_bound_` is proved from the stated modulus and noise.
    n_ : int or None
        The theorem's n: as given, or derived from the grid that `tol` needs. None otherwise.
    parameter_bound_ : int or None
        The size that the theorem promises for `n_`.
    theorem_error_bound_ : float or None
        The error that the theorem promises for `n_`, if the modulus is stated and not contradicted.
        Unlike `error_bound_`, it assumes that the target is known everywhere and without noise.
    grid_shape_ : tuple of int
        The number of cells along each axis.
    bounds_ : ndarray of shape (n_features, 2)
        The box.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The column names, if `X` had them and all were strings.

    See Also
    --------
    SmoothApproximator : Far smaller for a smooth target.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import ConstructiveApproximator
    >>> model = ConstructiveApproximator(tol=0.01, lipschitz=1, bounds=[(-1, 1), (-1, 1)])
    >>> model = model.fit_function(lambda X: np.hypot(X[:, 0], X[:, 1]))
    >>> model.certified_, model.error_bound_ <= 0.01, model.network_.height
    (True, True, 2)
    >>> model.predict([[0.3, 0.4]]).round(1)
    array([0.5])
    """

    height: int = parameter(2, rules.integer(1, MAX_HEIGHT))
    n: int | None = parameter(None, rules.COUNT | rules.NONE)
    tol: float | None = parameter(None, rules.POSITIVE | rules.NONE)
    lipschitz: float | None = parameter(None, rules.POSITIVE | rules.NONE)
    holder_exponent: float = parameter(1.0, rules.number("in (0, 1]", lambda v: 0 < v <= 1))
    modulus: Callable[[np.ndarray], Any] | None = parameter(None, rules.CALLABLE | rules.NONE)
    noise: float = parameter(0.0, rules.NON_NEGATIVE)
    bounds: Sequence[tuple[float, float]] | None = parameter(None, rules.ARRAY_LIKE | rules.NONE)
    construction: str = parameter("compact", rules.one_of("compact", "paper"))
    everywhere: bool = parameter(False, rules.BOOLEAN)
    max_cells: int = parameter(4_194_304, rules.COUNT)
    verbose: bool = parameter(False, rules.VERBOSE)

    _fitted_attributes = Approximator._fitted_attributes | {
        *("_has_median", "n_", "theorem_error_bound_")
    }

    @property
    def grid_shape_(self) -> tuple[int, ...]:
        return self._decoder.grid.shape

    @property
    def parameter_bound_(self) -> int | None:
        if self.n_ is None:
            return None
        return parameter_bound(self.n_features_in_, self.n_, self.network_.height, self._has_median)

    def _fit_target(self, f: Target) -> None:
        modulus = self._stated_modulus()
        if self.n is None and self.tol is None:
            raise ValueError("fit_function needs either n or tol, but both are None. Pass one.")
        # The share of tol that is held back covers rounding.
        form = self._requested_form(modulus, share=1 - 2**-7, digits_per_cell=1)
        self._check_limits(form)
        grid, values = form.grid, np.empty(form.grid.n_cells)
        per_call = min(2**16, 2**22 // self.n_features_in_)
        for cells in blocks(grid.n_cells, per_call, "Sampling f" if self.verbose else None):
            values[cells] = sample(f, grid.points(cells, form.anchor))

        pairs = grid_pairs(grid, values, form.anchor)
        if modulus is None:
            exponent = float(self.holder_exponent)
            slope = steepest_slope(pairs, exponent)
            spread = Modulus.holder(slope, exponent)(grid.reach(form.anchor))
            self._estimate(form, values, float(spread + self.noise))
        else:
            self._certify(form, values, values, modulus, modulus.least_noise(pairs))

    def _fit_samples(self, X: np.ndarray, y: np.ndarray) -> None:
        modulus = self._stated_modulus()
        if self.construction == "paper":
            raise ValueError(
                "construction='paper' serves fit_function only. For samples, use 'compact'."
            )
        if self.n is None and self.tol is None:
            form = self._automatic_form(X, y, modulus)
        else:
            # The other half of tol is left for the gaps between the samples.
            form = self._requested_form(modulus, 0.5, _DIGITS_PER_SAMPLED_CELL)
        self._check_limits(form)

        if modulus is None:
            exponent = float(self.holder_exponent)
            self._estimate(form, *scattered.extended_means(form.grid, X, y, exponent, self.verbose))
        else:
            lower, upper = scattered.envelopes(form.grid, X, y, modulus, self.verbose)
            # Whatever computed y may have rounded X on the way, which is no contradiction.
            blur = 2 * math.hypot(*form.grid.rounding)
            pairs = ((distances + blur, gaps) for distances, gaps in sample_pairs(X, y))
            crossing = float((lower - upper).max() - modulus(blur)) / 2
            self._certify(form, lower, upper, modulus, max(modulus.least_noise(pairs), crossing))

    def _stated_modulus(self) -> Modulus | None:
        for first, second in (("n", "tol"), ("lipschitz", "modulus")):
            if getattr(self, first) is not None and getattr(self, second) is not None:
                raise ValueError(
                    f"Pass {first} or {second}, but not both; got {first}="
                    f"{getattr(self, first)!r} and {second}={getattr(self, second)!r}."
                )
        if self.modulus is not None:
            return Modulus.checked(self.modulus, math.hypot(*np.ptp(self.bounds_, axis=1)))
        if self.lipschitz is not None:
            return Modulus.holder(float(self.lipschitz), float(self.holder_exponent))
        return None

    def _requested_form(self, modulus: Modulus | None, share: float, digits_per_cell: int) -> Form:
        """Plan the network for `n`, or for a share of `tol`."""
        box, height, everywhere = self.bounds_, int(self.height), bool(self.everywhere)
        by_paper = self.construction == "paper"
        if self.n is not None:
            n = int(self.n)
            grid = forms.theorem_grid(box, n, height, cut_flat_axes=by_paper)
            if by_paper:
                return PaperForm(grid, height, everywhere, n)
            return CompactForm(grid, height, everywhere, n, digits_per_cell)

        if modulus is None or self.tol is None:
            raise ValueError(
                f"tol={self.tol} can be guaranteed only for a known modulus of continuity. "
                "Pass lipschitz or modulus too, or pass n instead."
            )
        noise = float(self.noise)
        allowed = noise + (float(self.tol) - noise) * share

        def suffices(form: Form) -> bool:
            return form.worst_error(modulus, noise) <= allowed

        found = (
            forms.paper_form_for(suffices, box, height, everywhere)
            if by_paper
            else forms.compact_form_for(suffices, box, height, everywhere, int(self.max_cells))
        )
        if found is None:
            raise ValueError(
                f"tol={self.tol} is out of reach: it needs over 2**48 cells along an axis, or is "
                f"under the error that noise={self.noise} and float64 inputs leave. Raise tol."
            )
        return found

    def _automatic_form(self, X: np.ndarray, y: np.ndarray, modulus: Modulus | None) -> Form:
        box, most = self.bounds_, min(int(self.max_cells), scattered.MAX_AUTOMATIC_CELLS)
        # With a modulus, finer cells only tighten the certificate. Without, they follow the noise.
        dense = modulus and scattered.dense_shape(np.ptp(box, axis=1), len(X), most)
        grid = Grid(box, dense or scattered.greedy_shape(box, X, y, most))
        height, everywhere = int(self.height), bool(self.everywhere)
        return CompactForm(grid, height, everywhere, None, _DIGITS_PER_SAMPLED_CELL)

    def _check_limits(self, form: Form) -> None:
        change = "Lower n or height" if self.n else "Raise tol" if self.tol else "Lower max_cells"
        if form.grid.n_cells > self.max_cells:
            raise ValueError(
                f"This request needs {describe(form.grid.n_cells)} cells, but max_cells is "
                f"{self.max_cells:,}. {change}, or raise max_cells."
            )
        if form.n is not None and form.n > _MAX_N:
            raise ValueError(f"n must be at most 2**53, but is {describe(form.n)}. {change}.")
        options = ["everywhere=False"] * form.everywhere
        options += ["construction='compact'"] * (self.construction == "paper")
        form.check_size(", or use ".join([change, *options]) + ".")

    def _build(self, form: Form, values: np.ndarray) -> tuple[Network, np.ndarray]:
        with stage("Wiring the network", self.verbose):
            network, table = form.build(values)
        self._decoder, self._has_median, self.n_ = _Table(form.grid, table), form.everywhere, form.n
        self.theorem_error_bound_: float | None = None
        return network, table

    def _estimate(self, form: Form, values: np.ndarray, spread: float) -> None:
        network, table = self._build(form, values)
        self._set_network(network, spread + np.abs(table - values).max(), certified=False)

    def _certify(
        self, form: Form, lower: np.ndarray, upper: np.ndarray, modulus: Modulus, least_noise: float
    ) -> None:
        """Build for a target that lies between `lower` and `upper` at the cells' sample points."""
        network, table = self._build(form, (lower + upper) / 2)
        noise = self.noise + max(float_slack(lower), float_slack(upper))
        if least_noise > noise:
            warnings.warn(
                f"The sampled values contradict the stated "
                f"{'lipschitz constant' if self.modulus is None else 'modulus'}: they fit it only "
                f"with errors of {least_noise:.3g}, but noise={self.noise}. Nothing is certified. "
                "State a larger constant, or more noise.",
                stacklevel=4,
            )
            self._set_network(network, math.inf, certified=False)
            return
        at_samples = max((upper - table).max(), (table - lower).max()) + noise
        bound = float(at_samples + modulus(form.grid.reach(form.anchor))) * MARGIN
        if self.tol is not None and bound > self.tol:
            cause = (
                "The samples are too far apart. Raise tol, or add samples"
                if (upper > lower).any()
                else "The values are too large for float64 to resolve it. Raise tol, or centre f"
            )
            raise ValueError(f"Only {bound:.3g} can be certified, but tol={self.tol}. {cause}.")
        if form.n is not None:
            promised = forms.theorem_error_bound(self.bounds_, form.n, form.height, modulus)
            self.theorem_error_bound_ = promised
        self._set_network(network, bound, certified=True)

    def _export_decoder(self) -> State:
        return {
            "grid_shape": np.array(self.grid_shape_, dtype=np.int64),
            "table": self._decoder.values,
            "n": self.n_,
            "everywhere": self._has_median,
            "theorem_error_bound": self.theorem_error_bound_,
        }

    def _import_decoder(self, fitted: State) -> None:
        shape = entry(fitted, "grid_shape", array(np.int64, self.n_features_in_))
        if shape.min() < 1 or np.log2(shape).sum() > 40:
            raise ValueError("'grid_shape' has an empty axis or too many cells")
        grid = Grid(self.bounds_, tuple(shape.tolist()))
        self._decoder = _Table(grid, entry(fitted, "table", array(float, grid.n_cells)))
        self.n_ = entry(fitted, "n", rules.integer(0, _MAX_N) | rules.NONE)
        self._has_median = entry(fitted, "everywhere", rules.BOOLEAN)
        bound = rules.instance(float | None, "a bound")
        self.theorem_error_bound_ = entry(fitted, "theorem_error_bound", bound)
