"""The network of the NestNet approximation theorem, as a scikit-learn regressor."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sknest._approximators.base import Approximator
from sknest._approximators.constructive import forms, jumps, scattered
from sknest._approximators.constructive.forms import CompactForm, Form, PaperForm
from sknest._approximators.grid import Grid
from sknest._approximators.modulus import MARGIN, Modulus, float_slack, grid_pairs, steepest_slope
from sknest._approximators.neighbours import sample_pairs
from sknest._approximators.outputs import check_copies
from sknest._approximators.training_points import TrainingPoints
from sknest._migrations import State
from sknest._utils import rules
from sknest._utils.progress import blocks, stage
from sknest._utils.records import array, entry
from sknest._utils.rules import parameter
from sknest.exact import Network
from sknest.exact._checks import MAX_HEIGHT
from sknest.exact._domain import FLOAT64, Bounds, Rounding, Target, sample_outputs
from sknest.exact._numbers import ceil_root, describe
from sknest.exact._smooth.samples import rounding_at_nodes
from sknest.exact.paper._theorem import parameter_bound

_MAX_N = 2**53
# Grids chosen from data are coarse, so a level as large as a step would spoil them.
_DIGITS_PER_SAMPLED_CELL = 8
# So few samples often show no pattern, and then their mean is the expected answer.
_FEW_SAMPLES = 100


class _Table(NamedTuple):
    grid: Grid
    values: np.ndarray  # Of shape (n_cells, n_outputs).

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return self.values.take(self.grid.locate(X), axis=0)


class _Evidence(NamedTuple):
    """What the samples say about one output, given a modulus."""

    lower: np.ndarray  # Up to `noise`, the target lies between these at the cells' sample points.
    upper: np.ndarray
    noise: float
    least_noise: float  # What it takes to reconcile the samples with the modulus.


@dataclass(eq=False, repr=False, kw_only=True)
class ConstructiveApproximator(Approximator[_Table]):
    """The NestNet of Shen, Yang and Zhang's Theorem 2.1, with exact weights and a proved error.

    The network is constant on each cell of a grid, and holds the ``n**(height + 1)`` cell values
    in O(n) rational parameters. `predict` looks the cell up instead of running the layers, and
    returns the correctly rounded output of `network_` at every float64 input. Several outputs
    share the grid, and the modulus, `noise` and `tol` apply to each of them.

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
        The most by which a value in `y`, or from `f`, can differ from the target. The
        rounding of float32 or float16 values is allowed for on top of this.
    bounds : sequence or mapping of (low, high), or data frame, default=None
        The box, with one pair for each feature, in their order or by their names, as in pandas'
        ``X.agg(["min", "max"])``. `predict` refuses points that lie more than a tenth of a side
        outside it. `fit` defaults to the range of the data, and then no point is refused.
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
    error_bound_ : float, or ndarray of shape (n_outputs,)
        A bound on ``abs(f(x) - network_(x))`` over the box, which covers `predict` too. It is an
        estimate if no modulus was stated, and infinite if the samples contradict the one stated.
    certified_ : bool
        Whether `error_bound_` is proved from the stated modulus and noise, for every output.
    n_ : int or None
        The theorem's n: as given, or derived from the grid that `tol` needs. None otherwise.
    parameter_bound_ : int or None
        The size that the theorem promises for `n_`. For k outputs it is ``k**2`` times that of one,
        since each layer is k times as wide and counts as dense.
    theorem_error_bound_ : float or None
        The error that the theorem promises for `n_`, if the modulus is stated and not contradicted.
        Unlike `error_bound_`, it assumes that the target is known everywhere and without noise.
    grid_shape_ : tuple of int
        The number of cells along each axis.
    bounds_ : ndarray of shape (n_features, 2)
        The box.
    n_features_in_ : int
        The number of features.
    n_outputs_ : int
        The number of outputs.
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
    bounds: Bounds | None = parameter(None, rules.ARRAY_LIKE | rules.NONE)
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
        one = parameter_bound(self.n_features_in_, self.n_, self.network_.height, self._has_median)
        return one * self.n_outputs_**2

    def _fit_target(self, f: Target) -> None:
        modulus, noise = self._stated_modulus(), float(self.noise)
        if self.n is None and self.tol is None:
            raise ValueError("fit_function needs either n or tol, but both are None. Pass one.")
        # The share of tol that is held back covers rounding.
        share = 1 - 2**-7
        form = self._requested_form(modulus, noise, share, digits_per_cell=1)
        values, rounding = self._sample(f, form)
        if modulus is None:
            spreads, found = zip(*self._spreads(f, form, values, rounding), strict=True)
            self._estimate(form, values.T, spreads, found)
            return

        def coarseness(values: np.ndarray) -> float:
            if not rounding.is_coarse:
                return 0.0
            # Such an f has probably rounded its input too.
            return rounding.error(values) + float(
                modulus(math.hypot(*rounding.shift(self.bounds_)))
            )

        # Rounding counts twice, so that the bound holds against the values that f returns.
        total = noise + 2 * coarseness(values)
        if self.tol is not None and form.worst_error(modulus, total) > float(self.tol):
            form = self._requested_form(modulus, total, share, 1, rounding)
            values, rounding = self._sample(f, form)
        evidence = []
        for y in values.T:
            least_noise = modulus.least_noise(grid_pairs(form.grid, y, form.anchor))
            evidence.append(_Evidence(y, y, noise + 2 * coarseness(y), least_noise))
        self._certify(form, evidence, modulus)

    def _sample(self, f: Target, form: Form) -> tuple[np.ndarray, Rounding]:
        """Return f in each cell. A short first call gives the outputs, which the limits count."""
        grid, n_first = form.grid, min(form.grid.n_cells, 64)
        self._check_limits(form, n_outputs=1)
        first, coarsest = sample_outputs(f, grid.points(slice(0, n_first), form.anchor))
        self.n_outputs_ = first.shape[1]
        self._check_limits(form, self.n_outputs_)
        values = np.empty((grid.n_cells, self.n_outputs_))
        values[:n_first] = first
        per_call = min(2**16, 2**22 // self.n_features_in_)
        for block in blocks(grid.n_cells, per_call, "Sampling f" if self.verbose else None):
            if (cells := slice(max(block.start, n_first), block.stop)).start < cells.stop:
                points = grid.points(cells, form.anchor)
                values[cells], rounding = sample_outputs(f, points, self.n_outputs_)
                coarsest = max(coarsest, rounding)
        if grid.n_cells == 1:
            self._warn_of_one_cell(stacklevel=5)
        return values, max(rounding_at_nodes(y, coarsest) for y in values.T)

    def _spreads(
        self, f: Target, form: Form, values: np.ndarray, rounding: Rounding
    ) -> Iterator[tuple[float, jumps.Jump | None]]:
        """For each output, estimate how far f strays within a cell, and look for a jump."""
        grid, exponent = form.grid, float(self.holder_exponent)
        for index, y in enumerate(values.T):

            def output(points: np.ndarray, index: int = index) -> np.ndarray:
                return sample_outputs(f, points, self.n_outputs_)[0][:, index]

            slope = steepest_slope(grid_pairs(grid, y, form.anchor), exponent)
            spread = float(Modulus.holder(slope, exponent)(grid.reach(form.anchor)))
            noise, shift = float(self.noise) + rounding.error(y), rounding.shift(self.bounds_)
            seen, jump = jumps.follow_steps(output, grid, form.anchor, y, noise, shift)
            yield max(spread, seen) + noise, jump

    def _fit_samples(self, samples: TrainingPoints) -> None:
        modulus, (X, Y, shift, roundings) = self._stated_modulus(), samples
        if self.construction == "paper":
            raise ValueError(
                "construction='paper' serves fit_function only. For samples, use 'compact'."
            )
        if is_automatic := self.n is None and self.tol is None:
            form = self._automatic_form(X, Y, modulus)
        else:
            # The other half of tol is left for the gaps between the samples.
            form = self._requested_form(modulus, float(self.noise), 0.5, _DIGITS_PER_SAMPLED_CELL)
        self._check_limits(form, self.n_outputs_)
        grid = form.grid
        is_expected = (is_automatic and len(X) <= _FEW_SAMPLES) or not np.ptp(Y, axis=0).any()
        if grid.n_cells == 1 and not is_expected:
            self._warn_of_one_cell(stacklevel=4)

        if modulus is None:
            exponent = float(self.holder_exponent)
            filled = [scattered.extended_means(grid, X, y, exponent, self.verbose) for y in Y.T]
            found = [jumps.between_samples(X[:, 0], y) if X.shape[1] == 1 else None for y in Y.T]
            tables, spreads = zip(*filled, strict=True)
            self._estimate(form, tables, spreads, found)
            return
        # Whatever computed Y may have rounded X on the way, which is no contradiction.
        moved, evidence = math.hypot(*shift), []
        blur = 2 * (math.hypot(*grid.rounding) + moved)
        for y, rounding in zip(Y.T, roundings, strict=True):
            lower, upper = scattered.envelopes(grid, X, y, modulus, self.verbose, moved)
            pairs = ((distances + blur, gaps) for distances, gaps in sample_pairs(X, y))
            crossing = float((lower - upper).max() - modulus(blur)) / 2
            least_noise = max(modulus.least_noise(pairs), crossing)
            noise = float(self.noise) + rounding.error(y)
            evidence.append(_Evidence(lower, upper, noise, least_noise))
        self._certify(form, evidence, modulus)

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

    def _requested_form(
        self,
        modulus: Modulus | None,
        noise: float,
        share: float,
        digits_per_cell: int,
        rounding: Rounding = FLOAT64,
    ) -> Form:
        """Plan the network for `n`, or for a share of `tol`. `noise` includes `rounding`."""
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
                f"under the error that noise={self.noise} and {rounding.name} rounding leave. "
                f"Raise tol{', or compute f in float64' * rounding.is_coarse}."
            )
        return found

    def _automatic_form(self, X: np.ndarray, Y: np.ndarray, modulus: Modulus | None) -> Form:
        box, most = self.bounds_, min(int(self.max_cells), scattered.MAX_AUTOMATIC_CELLS)
        # With a modulus, finer cells only tighten the certificate. Without, they follow the noise.
        dense = modulus and scattered.dense_shape(np.ptp(box, axis=1), len(X), most)
        grid = Grid(box, dense or scattered.greedy_shape(box, X, Y, most))
        height, everywhere = int(self.height), bool(self.everywhere)
        return CompactForm(grid, height, everywhere, None, _DIGITS_PER_SAMPLED_CELL)

    @property
    def _less(self) -> str:
        """The way to ask for a smaller network."""
        return "Lower n or height" if self.n else "Raise tol" if self.tol else "Lower max_cells"

    def _check_limits(self, form: Form, n_outputs: int) -> None:
        change = self._less
        if form.grid.n_cells > self.max_cells:
            raise ValueError(
                f"This request needs {describe(form.grid.n_cells)} cells, but max_cells is "
                f"{self.max_cells:,}. {change}, or raise max_cells."
            )
        if form.n is not None and form.n > _MAX_N:
            raise ValueError(f"n must be at most 2**53, but is {describe(form.n)}. {change}.")
        options = ["everywhere=False"] * form.everywhere
        options += ["construction='compact'"] * (self.construction == "paper")
        options += ["fewer outputs"] * (n_outputs > 1)
        form.check_size(n_outputs, ", or use ".join([change, *options]) + ".")

    def _warn_of_one_cell(self, stacklevel: int) -> None:
        if self.max_cells == 1 or not np.ptp(self.bounds_, axis=1).any():
            return
        if self.n is not None:
            d, root = self.n_features_in_, int(self.height) + 1
            least = describe(ceil_root(2**d, root))
            cause = f"n={self.n} cuts none of the {d} axes. Two cells along each need n={least}"
        elif self.tol is not None:
            cause = f"tol={self.tol} asks for no more. Check its units and those of the modulus"
        else:
            cause = "no finer grid predicted left-out samples better. Pass n to choose one"
        warnings.warn(
            f"The grid has one cell, so the network is a constant: {cause}.", stacklevel=stacklevel
        )

    def _build(self, form: Form, columns: Iterable[np.ndarray]) -> list[Network]:
        """Return a network for each output, and set the table that they compute."""
        networks: list[Network] = []
        table = np.empty((form.grid.n_cells, self.n_outputs_))
        with stage("Wiring the network", self.verbose):
            for index, values in enumerate(columns):
                if index == 1:
                    advice = f"{self._less}, or use fewer outputs."
                    check_copies(networks[0], self.n_outputs_, advice)
                network, table[:, index] = form.build(values)
                networks.append(network)
        self._decoder, self._has_median, self.n_ = _Table(form.grid, table), form.everywhere, form.n
        self.theorem_error_bound_: float | None = None
        return networks

    def _estimate(
        self,
        form: Form,
        columns: Any,
        spreads: Sequence[float],
        found: Sequence[jumps.Jump | None],
    ) -> None:
        networks, estimates = self._build(form, columns), []
        for table, values, spread, jump in zip(
            self._decoder.values.T, columns, spreads, found, strict=True
        ):
            estimates.append(max(spread, jump.size if jump else 0) + np.abs(table - values).max())
        if any(found):
            index, (size, point) = max(
                ((i, jump) for i, jump in enumerate(found) if jump), key=lambda item: item[1]
            )
            warnings.warn(
                f"The samples suggest that {self._name_of(index)} jumps by {size:.3g} near "
                f"{[float(f'{x:.6g}') for x in point]}. No grid lowers the error there, and "
                "error_bound_ is a rough estimate. With one feature, use SmoothApproximator with "
                "breakpoints; if the values are noisy, state noise.",
                stacklevel=4,
            )
        self._set_network(networks, estimates, certified=False)

    def _certify(self, form: Form, evidence: Sequence[_Evidence], modulus: Modulus) -> None:
        networks = self._build(form, ((each.lower + each.upper) / 2 for each in evidence))
        bounds, refuted = [], []
        for index, (lower, upper, noise, least_noise) in enumerate(evidence):
            table = self._decoder.values[:, index]
            noise += max(float_slack(lower), float_slack(upper))
            if least_noise > noise:
                refuted.append((least_noise, index))
                bounds.append(math.inf)
                continue
            at_samples = max((upper - table).max(), (table - lower).max()) + noise
            bounds.append(float(at_samples + modulus(form.grid.reach(form.anchor))) * MARGIN)
        if refuted:
            least_noise, index = max(refuted)
            warnings.warn(
                f"The sampled values of {self._name_of(index)} contradict the stated "
                f"{'lipschitz constant' if self.modulus is None else 'modulus'}: they fit it only "
                f"with errors of {least_noise:.3g}, but noise={self.noise}. Nothing is certified. "
                "State a larger constant, or more noise.",
                stacklevel=4,
            )
        elif self.tol is not None and max(bounds) > float(self.tol):
            worst = evidence[int(np.argmax(bounds))]
            cause = (
                "The samples are too far apart, or too coarsely rounded. Raise tol, or add samples"
                if (worst.upper > worst.lower).any()
                else "The values are too large for float64 to resolve it. Raise tol, or centre f"
            )
            raise ValueError(
                f"Only {max(bounds):.3g} can be certified, but tol={self.tol}. {cause}."
            )
        elif form.n is not None:
            promised = forms.theorem_error_bound(self.bounds_, form.n, form.height, modulus)
            self.theorem_error_bound_ = promised
        self._set_network(networks, bounds, certified=not refuted)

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
        table = entry(fitted, "table", array(float, grid.n_cells, self.n_outputs_))
        self._decoder = _Table(grid, table)
        self.n_ = entry(fitted, "n", rules.integer(0, _MAX_N) | rules.NONE)
        self._has_median = entry(fitted, "everywhere", rules.BOOLEAN)
        bound = rules.instance(float | None, "a bound")
        self.theorem_error_bound_ = entry(fitted, "theorem_error_bound", bound)
