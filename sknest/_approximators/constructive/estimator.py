"""The network of the NestNet approximation theorem, as a scikit-learn regressor."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sknest._approximators.constructive import cell_values
from sknest._approximators.constructive.cell_values import CellEstimate, CellLimits
from sknest._approximators.constructive.forms import TheoremForm, theorem_error_bound
from sknest._approximators.constructive.grid import CellGrid, CellTable
from sknest._approximators.constructive.request import MAX_N, NetworkRequest
from sknest._approximators.constructive.sampling import sample_cells
from sknest._approximators.exact_base import ExactApproximator
from sknest._approximators.training_points import TrainingPoints
from sknest._certify.contradictions import contradiction_message
from sknest._certify.modulus import CallableModulus, HolderModulus, Modulus
from sknest._formula.graph import NotTraceableError
from sknest._formula.lipschitz import ProvedConstants, prove_lipschitz
from sknest._migrations import State
from sknest._utils import rules
from sknest._utils.progress import stage
from sknest._utils.records import array, entry
from sknest._utils.rules import parameter
from sknest.exact import Network
from sknest.exact._checks import MAX_HEIGHT
from sknest.exact._domain import Bounds, Target
from sknest.exact.paper._theorem import parameter_bound

# So few samples often show no pattern, and then their mean is the expected answer.
_FEW_SAMPLES = 100


@dataclass(eq=False, repr=False, kw_only=True)
class ConstructiveApproximator(ExactApproximator[CellTable]):
    """The NestNet of the approximation theorem, with exact weights and a proved error.

    Most people need only these parameters:

    - ``tol`` is the error to guarantee.
    - ``bounds`` is the box of inputs.
    - ``lipschitz`` says how fast the function can change.
    - ``noise`` says how far the given values can be from the function.
    - ``height`` is the number of levels of nesting.

    The network is built as in the proof of Theorem 2.1 of [1]_, and is not trained. It is constant
    on each cell of a grid, and stores ``n**(height + 1)`` cell values in O(n) rational parameters.
    The function only has to be continuous.

    Parameters
    ----------
    height : int, default=2
        The height of the network, from 1 (an ordinary ReLU network) to 64.
    n : int, default=None
        The theorem's n, which sets the size of the grid. Each of the d axes is divided into
        ``floor(n**((height + 1) / d))`` cells. Give `n` or `tol`, but not both. `fit_function`
        needs one of them. With neither, `fit` chooses the grid from the data.
    tol : float, default=None
        The absolute error to guarantee. It needs `lipschitz` or `modulus`, unless `fit_function`
        can prove a Lipschitz constant itself.
    lipschitz : float, default=None
        A constant L such that ``abs(f(x) - f(y)) <= L * norm(x - y)**holder_exponent``. The norm is
        Euclidean, in the features' own units. Without `lipschitz` or `modulus`, `fit_function`
        tries to prove such a constant. For that, f must be written with NumPy's functions, and
        `holder_exponent` must be 1.
    holder_exponent : float, default=1.0
        The exponent in the condition for `lipschitz`, above 0 and at most 1.
    modulus : callable, default=None
        A modulus of continuity, to use instead of `lipschitz`. It maps an array of distances to
        bounds on ``abs(f(x) - f(y))``, and must be non-decreasing.
    noise : float, default=0.0
        The largest difference between the true function and a value in y, or one that f returns.
        You need not include the rounding of float32 or float16 values.
    bounds : sequence or mapping of (low, high), or data frame, default=None
        The box on which to approximate, as one pair for each feature. Give the pairs in the
        features' order or by name, or pass a data frame such as ``X.agg(["min", "max"])``.
        `fit_function` requires it. With None, `fit` uses the range of X. If you give it, `predict`
        refuses points that lie outside it by more than a tenth of its width.
    construction : {"compact", "paper"}, default="compact"
        ``"paper"`` follows the proof lemma by lemma, and works only with `fit_function`.
        ``"compact"`` gives the same guarantee with far fewer parameters.
    everywhere : bool, default=False
        Whether the bound must hold at every real point of the box, and not only at every float64
        point. True builds a larger network, which takes the median of shifted copies.
    max_cells : int, default=4_194_304
        The largest number of cells. A fit that needs more raises a ``ValueError``. So does one that
        needs more than ``2**30`` bits, or more than two million non-zero weights.
    verbose : bool, default=False
        Whether to show progress bars.

    Attributes
    ----------
    network_ : sknest.exact.Network
        The network, with rational weights.
    n_parameters_ : int
        The number of parameters, counted as in Eq. 3 of the paper.
    n_bits_ : int
        The total number of bits in the weights.
    error_bound_ : float or ndarray of shape (n_outputs,)
        If `certified_`, a proved bound on ``abs(f(x) - network_(x))`` over the box, which also
        holds for `predict`. If no modulus of continuity was given or proved, it is only an
        estimate. If the samples contradict the modulus, it is infinite.
    certified_ : bool
        Whether `error_bound_` is proved for every output. The proof assumes that `noise`, and any
        `lipschitz` or `modulus`, are true.
    n_ : int or None
        The theorem's n, as given or as derived from `tol`. None if neither was given.
    parameter_bound_ : int or None
        The theorem's bound on the number of parameters for `n_`. For k outputs it is multiplied by
        ``k**2``, because each layer is k times as wide and is counted as dense.
    theorem_error_bound_ : float or None
        The theorem's bound on the error for `n_`. Unlike `error_bound_`, it assumes that the
        function is known everywhere and without noise. None unless `certified_` and `n_` is known.
    grid_shape_ : tuple of int
        The number of cells along each axis.
    bounds_ : ndarray of shape (n_features, 2)
        The box, as given or as taken from X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features. Defined only if X had names that were all strings.
    n_outputs_ : int
        The number of outputs.

    See Also
    --------
    CertifiedApproximator : A small trained network with a proved error, which can be exported.
    SmoothApproximator : A far smaller constructed network for a smooth function.
    sknest.exact.paper.grid_fit : The main step of the proof, on its own.

    Notes
    -----
    The network has few parameters because each weight holds the values of many cells. The weights
    therefore need more digits than a float has. Use `n_bits_` to compare its size with that of
    other models. It cannot be exported to C or ONNX.

    `predict` looks up each point's cell instead of running the layers. At every float64 point, the
    result is the correctly rounded output of `network_`. `predict_exact` runs the layers.

    Several outputs share one grid. `tol`, `noise` and the modulus apply to each output separately.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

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

    _fitted_attributes = ExactApproximator._fitted_attributes | {
        "_has_median",
        "n_",
        "theorem_error_bound_",
    }

    @property
    def grid_shape_(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return self._decoder.grid.shape

    @property
    def parameter_bound_(self) -> int | None:
        """The theorem's bound on the number of parameters, or None if `n_` is None."""
        if self.n_ is None:
            return None
        height = self.network_.height
        for_one_output = parameter_bound(self.n_features_in_, self.n_, height, self._has_median)
        return for_one_output * self.n_outputs_**2

    def _fit_function(self, f: Target) -> None:
        request = self._request()
        own_moduli = None
        if request.modulus is None and (proved := self._proved_constants(f)):
            own_moduli = list(map(HolderModulus, proved.lipschitz.tolist()))
            # The rounding counts twice, so that the bound holds against the returned values too.
            request = replace(
                request,
                modulus=HolderModulus(float(proved.lipschitz.max())),
                noise=request.noise + 2 * proved.rounding,
            )
        modulus = request.modulus
        noise = request.noise
        form = request.form_for_function(noise)
        values, rounding = sample_cells(f, form, request, self.verbose)
        if modulus is not None and request.tol is not None:
            # If f turns out to return a coarse type, a finer grid must make room for its rounding.
            total = cell_values.noise_with_rounding(noise, values, rounding, modulus, request.box)
            if form.worst_error(modulus, total) > request.tol:
                form = request.form_for_function(total, rounding)
                values, rounding = sample_cells(f, form, request, self.verbose)
        self.n_outputs_ = values.shape[1]
        if form.grid.n_cells == 1:
            _warn_of_one_cell(request)

        if modulus is None:
            exponent = float(self.holder_exponent)
            estimates = cell_values.estimates_of_function(
                f, form, values, rounding, exponent, noise
            )
            self._build_estimated(request, form, estimates)
        else:
            limits = cell_values.limits_of_function(form, values, rounding, modulus, noise)
            self._build_certified(request, form, limits, modulus, own_moduli)

    def _proved_constants(self, f: Target) -> ProvedConstants | None:
        """Return None if the formula of f proves none, and no `tol` needs them."""
        if self.holder_exponent != 1:
            return None
        try:
            with stage("Proving a Lipschitz constant", self.verbose):
                return prove_lipschitz(f, self.bounds_)
        except NotTraceableError as error:
            if self.tol is None:
                return None
            raise ValueError(
                f"tol={self.tol} can be guaranteed only for a known modulus of continuity, and "
                f"the formula of f proves none: {error} Pass lipschitz or modulus too, or pass n "
                "instead."
            ) from error.__cause__

    def _fit_samples(self, samples: TrainingPoints) -> None:
        request = self._request()
        modulus = request.modulus
        form = request.form_for_samples(samples)
        request.check_limits(form, self.n_outputs_)
        if form.grid.n_cells == 1:
            is_constant = not np.ptp(samples.Y, axis=0).any()
            has_few_samples = request.is_automatic and len(samples.X) <= _FEW_SAMPLES
            if not (is_constant or has_few_samples):
                _warn_of_one_cell(request)

        if modulus is None:
            exponent = float(self.holder_exponent)
            estimates = cell_values.estimates_of_samples(form.grid, samples, exponent, self.verbose)
            self._build_estimated(request, form, estimates)
        else:
            limits = cell_values.limits_of_samples(
                form.grid, samples, modulus, request.noise, self.verbose
            )
            self._build_certified(request, form, limits, modulus)

    def _request(self) -> NetworkRequest:
        """Check that the parameters go together, and return them as Python's own types."""
        for first, second in ("n", "tol"), ("lipschitz", "modulus"):
            if getattr(self, first) is not None and getattr(self, second) is not None:
                raise ValueError(
                    f"Pass {first} or {second}, but not both; got {first}="
                    f"{getattr(self, first)!r} and {second}={getattr(self, second)!r}."
                )
        modulus: Modulus | None = None
        if self.modulus is not None:
            diameter = math.hypot(*np.ptp(self.bounds_, axis=1))
            modulus = CallableModulus(self.modulus, diameter)
        elif self.lipschitz is not None:
            modulus = HolderModulus(float(self.lipschitz), float(self.holder_exponent))
        return NetworkRequest(
            box=self.bounds_,
            height=int(self.height),
            n=None if self.n is None else int(self.n),
            tol=None if self.tol is None else float(self.tol),
            noise=float(self.noise),
            modulus=modulus,
            construction=self.construction,
            everywhere=bool(self.everywhere),
            max_cells=int(self.max_cells),
        )

    def _build(
        self, request: NetworkRequest, form: TheoremForm, outputs: Sequence[np.ndarray]
    ) -> list[Network]:
        """Return a network for each output's cell values, and set the table that they compute."""
        networks: list[Network] = []
        table = np.empty((form.grid.n_cells, self.n_outputs_))
        with stage("Wiring the network", self.verbose):
            for output, values in enumerate(outputs):
                if output == 1:
                    request.check_copies(networks[0], self.n_outputs_)
                network, table[:, output] = form.build(values)
                networks.append(network)
        self._decoder = CellTable(form.grid, table)
        self._has_median = form.everywhere
        self.n_ = form.n
        self.theorem_error_bound_: float | None = None
        return networks

    def _build_estimated(
        self, request: NetworkRequest, form: TheoremForm, estimates: list[CellEstimate]
    ) -> None:
        networks = self._build(request, form, [estimate.values for estimate in estimates])
        bounds = []
        jumps = []
        for output, estimate in enumerate(estimates):
            bounds.append(estimate.error_bound(self._decoder.values[:, output]))
            if estimate.jump is not None:
                jumps.append((estimate.jump, output))
        if jumps:
            jump, output = max(jumps)
            warnings.warn(
                f"The samples suggest that {self._output_name(output)} jumps by {jump.size:.3g} "
                f"near {[float(f'{x:.6g}') for x in jump.point]}. No grid lowers the error there, "
                "and error_bound_ is a rough estimate. With one feature, use SmoothApproximator "
                "with breakpoints; if the values are noisy, state noise.",
                stacklevel=4,
            )
        self._set_network(networks, bounds, certified=False)

    def _build_certified(
        self,
        request: NetworkRequest,
        form: TheoremForm,
        outputs: list[CellLimits],
        modulus: Modulus,
        own_moduli: Sequence[Modulus] | None = None,
    ) -> None:
        """`modulus` holds for all outputs. Each may also have a smaller one of its own."""
        networks = self._build(request, form, [limits.values for limits in outputs])
        radius = form.grid.cell_radius(form.anchor)
        bounds = []
        contradictions = []
        for output, limits in enumerate(outputs):
            within_cell = float((own_moduli[output] if own_moduli else modulus)(radius))
            bounds.append(limits.error_bound(self._decoder.values[:, output], within_cell))
            if limits.contradiction is not None:
                contradictions.append((limits.contradiction, output))
        if contradictions:
            contradiction, output = max(contradictions)
            name = self._output_name(output)
            warnings.warn(
                f"{contradiction_message(modulus, contradiction.evidence, name)} Nothing is "
                f"certified. For noisy values, state more than noise={self.noise}.",
                stacklevel=4,
            )
        else:
            _check_tol_is_met(request.tol, outputs, bounds)
            if form.n is not None:
                promised = theorem_error_bound(self.bounds_, form.n, form.height, modulus)
                self.theorem_error_bound_ = promised
        self._set_network(networks, bounds, certified=not contradictions)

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
        grid = CellGrid(self.bounds_, tuple(shape.tolist()))
        table = entry(fitted, "table", array(float, grid.n_cells, self.n_outputs_))
        self._decoder = CellTable(grid, table)
        self.n_ = entry(fitted, "n", rules.integer(0, MAX_N) | rules.NONE)
        self._has_median = entry(fitted, "everywhere", rules.BOOLEAN)
        bound = rules.instance(float | None, "a bound")
        self.theorem_error_bound_ = entry(fitted, "theorem_error_bound", bound)


def _warn_of_one_cell(request: NetworkRequest) -> None:
    cause = request.cause_of_one_cell()
    if cause is not None:
        warnings.warn(
            f"The grid has one cell, so the network is a constant: {cause}.", stacklevel=4
        )


def _check_tol_is_met(tol: float | None, outputs: list[CellLimits], bounds: list[float]) -> None:
    if tol is None or max(bounds) <= tol:
        return
    worst = outputs[int(np.argmax(bounds))]
    if (worst.upper > worst.lower).any():
        cause = "The samples are too far apart, or too coarsely rounded. Raise tol, or add samples"
    else:
        cause = "The values are too large for float64 to resolve it. Raise tol, or centre f"
    raise ValueError(f"Only {max(bounds):.3g} can be certified, but tol={tol}. {cause}.")
