"""A small trained network with a proved error, as a scikit-learn regressor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from sknest._approximators.base import Approximator
from sknest._approximators.certified.decoder import STORED_OUTPUTS, BoundedNetwork, NetworkDecoder
from sknest._approximators.certified.schedule import find_networks
from sknest._approximators.certified.tasks import OutputTask, tasks_of_function, tasks_of_samples
from sknest._approximators.training_points import TrainingPoints
from sknest._certify.lipschitz import read_lipschitz
from sknest._migrations import State
from sknest._training.resources.budget import Budget
from sknest._utils import rules
from sknest._utils.records import entry
from sknest._utils.rules import parameter
from sknest._utils.seeds import draw_seed
from sknest._utils.warn import warn
from sknest.exact._domain import MAX_VALUE, Bounds, Target

_MAX_FEATURES = 64


def _are_tols(value: Any) -> bool:
    """A mapping or a series is refused: outputs have no names, so its labels would be ignored."""
    is_sequence = isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.ndim == 1
    )
    return is_sequence and all(map(rules.POSITIVE.accepts, value))


_TOLS = rules.POSITIVE | rules.Rule("a list of such numbers, one for each output", _are_tols)


@dataclass(eq=False, repr=False, kw_only=True)
class CertifiedApproximator(Approximator[NetworkDecoder]):
    """A small trained NestNet whose error against a function is proved on a whole box.

    Most people need only these parameters:

    - ``tol`` is the largest error to allow.
    - ``bounds`` is the box of inputs.
    - ``max_time`` limits the seconds that a fit takes.
    - ``random_state`` makes the fit reproducible.
    - ``verbose`` shows the search.

    Call `fit_function` with the function to get a proved bound. `fit` takes only samples, so it
    proves nothing between them. :func:`to_c` and :func:`to_onnx` export the network, and the bound
    also holds for the exported code.

    Parameters
    ----------
    tol : float or sequence of float, default=1e-3
        The largest absolute error to allow, in the units of the output. Give one value, or one for
        each output.
    bounds : sequence or mapping of (low, high), or data frame, default=None
        The box on which to approximate, as one pair for each feature. Give the pairs in the
        features' order or by name, or pass a data frame such as ``X.agg(["min", "max"])``.
        `fit_function` requires it. With None, `fit` uses the range of X. If you give it, `predict`
        refuses points that lie outside it by more than a tenth of its width.
        There may be up to 64 features.
    lipschitz : float, or sequence or mapping of float, default=None
        One Lipschitz constant of f, or one for each feature, as in :func:`certify`. Give it only if
        f is not written with NumPy's functions, because it makes the proof much slower. `fit` does
        not use it.
    max_time : float or None, default=120
        The time limit of a fit, in seconds. If no network is within `tol` by then, the fit keeps
        the most accurate one, reports its bound, and issues a ``ConvergenceWarning``. None sets no
        limit.
    random_state : int, RandomState or None, default=None
        Seeds the initial weights and the training points. On one machine, the same integer gives
        the same network, unless `max_time` ends the search.
    verbose : bool, default=False
        Whether to show progress.

    Attributes
    ----------
    error_bound_ : float or ndarray of shape (n_outputs,)
        If `certified_`, a proved bound on ``abs(f(x) - predict(x))`` over the box. It also holds
        for code exported in float64 or in `dtype_`. **After** `fit` **it is only an estimate**: the
        largest error on the samples, plus a bound on the rounding error.
    certified_ : bool
        Whether `error_bound_` is proved. It can be True although the bound is above `tol`, so check
        both. It is always False after `fit`.
    dtype_ : {"float32", "float64"}
        The smallest type in which the network can be exported. It is ``"float64"`` if rounding to
        float32 would use up most of `tol`.
    n_parameters_ : int
        The number of weights, biases and activation coefficients, over all outputs.
    bounds_ : ndarray of shape (n_features, 2)
        The box, as given or as taken from X.
    n_features_in_ : int
        The number of features.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the features. Defined only if X had names that were all strings.
    n_outputs_ : int
        The number of outputs, at most 256. Each has its own network.

    See Also
    --------
    certify : Prove a bound for a regressor that you have trained yourself.
    SmoothApproximator : Reach far smaller errors for a smooth function of up to three features.
    ConstructiveApproximator : The network of the NestNet approximation theorem.
    to_c : Export the network as C code.

    Notes
    -----
    The network is a NestNet [1]_ with up to two hidden layers, whose activations are trained cubic
    splines. `fit_function` trains it to minimise the largest error, and then tries to prove `tol`
    by branch and bound, following the idea of [2]_. Points at which the proof fails are added to
    the training set. The network grows until the proof succeeds, and is then pruned for as long as
    it still does. A smaller network may exist.

    The proof makes the same assumptions about f as :func:`certify`. The network is continuous, so
    it cannot follow a jump in f.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459
    .. [2] F. B. Mathiesen, N. Vertovec, F. Fabiano, L. Laurenti and A. Abate, "Certified Neural
       Approximations of Nonlinear Dynamics", 2025. https://arxiv.org/abs/2505.15497

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import CertifiedApproximator
    >>> model = CertifiedApproximator(tol=1e-3, bounds=[(0, 3), (1, 2)], random_state=0)
    >>> model = model.fit_function(lambda X: np.sin(X[:, 0]) / X[:, 1])
    >>> model.certified_, model.error_bound_ <= 1e-3, model.n_parameters_ < 100, model.dtype_
    (True, True, True, 'float32')
    >>> model.predict([[np.pi / 2, 2]]).round(2)
    array([0.5])
    """

    tol: float | Sequence[float] = parameter(1e-3, _TOLS)
    bounds: Bounds | None = parameter(None, rules.ARRAY_LIKE | rules.NONE)
    lipschitz: float | Sequence[float] | Mapping[Any, float] | None = parameter(
        None, rules.NON_NEGATIVE | rules.ARRAY_LIKE | rules.NONE
    )
    max_time: float | None = parameter(120, rules.POSITIVE | rules.NONE)
    random_state: int | np.random.RandomState | None = parameter(None, rules.RANDOM_STATE)
    verbose: bool = parameter(False, rules.VERBOSE)

    @property
    def dtype_(self) -> str:
        """The smallest floating-point type in which the network can be exported."""
        covers_float32 = all(each.float32_rounding is not None for each in self._decoder.outputs)
        return "float32" if covers_float32 else "float64"

    def _fit_function(self, f: Target) -> None:
        budget = Budget(self.max_time)
        self._check_box()
        lipschitz = None
        if self.lipschitz is not None:
            lipschitz = read_lipschitz(self.lipschitz, self._column_labels, self.n_features_in_)
        rng = np.random.default_rng(draw_seed(self.random_state))
        tasks = tasks_of_function(f, self.bounds_, self.tol, lipschitz, budget, rng)
        outputs = find_networks(tasks, budget, rng, bool(self.verbose))
        self._set_outputs(outputs, certified=all(each.error_bound < np.inf for each in outputs))
        self._warn_if_missed(tasks, budget, has_function=True)

    def _fit_samples(self, samples: TrainingPoints) -> None:
        budget = Budget(self.max_time)
        self._check_box()
        rng = np.random.default_rng(draw_seed(self.random_state))
        tasks = tasks_of_samples(samples.X, samples.Y, self.bounds_, self.tol, rng)
        self._set_outputs(find_networks(tasks, budget, rng, bool(self.verbose)), certified=False)
        self._warn_if_missed(tasks, budget, has_function=False)

    def _check_box(self) -> None:
        if self.n_features_in_ > _MAX_FEATURES:
            raise ValueError(
                f"CertifiedApproximator takes at most {_MAX_FEATURES} features; got "
                f"{self.n_features_in_:,}. Fix those that matter least, or use NestNetRegressor."
            )
        largest = abs(self.bounds_).max()
        if largest > MAX_VALUE:
            raise ValueError(
                f"The box must lie within {MAX_VALUE:g} of zero, but reaches {largest:g}. Rescale "
                "the features."
            )

    def _set_outputs(self, outputs: Sequence[BoundedNetwork], certified: bool) -> None:
        self._decoder = NetworkDecoder(self.bounds_, tuple(outputs))
        self._set_bounds([each.error_bound for each in outputs], certified)
        self.n_outputs_ = len(outputs)
        self.n_parameters_ = sum(each.scaled.network.n_parameters for each in outputs)

    def _warn_if_missed(self, tasks: list[OutputTask], budget: Budget, has_function: bool) -> None:
        bounds = np.ravel(self.error_bound_)
        tols = np.array([task.asked_tol for task in tasks])
        if (bounds <= tols).all():
            return
        with np.errstate(over="ignore"):
            worst = int((bounds / tols).argmax())
        task = tasks[worst]

        if task.tol > task.asked_tol:
            advice = (
                f"For values of this size, no proof gets below about {task.tol:.1g}. Raise tol, or "
                "subtract any large offset from f."
            )
        elif budget.is_short:
            advice = f"It ran out of max_time={self.max_time}. Raise that or tol."
        elif has_function:
            advice = "It has tried the largest network. Raise tol."
        else:
            advice = (
                "Raise tol above any noise, or give more samples, which allow a larger network."
            )
        if has_function and task.tol == task.asked_tol:
            advice += " A narrower box helps too, and no network can follow a jump."
            if self.lipschitz is not None:
                advice += " If f is written in NumPy, leave lipschitz out."

        finding = "is proved only within" if has_function else "follows the samples only within"
        warn(
            f"No network kept tol={task.asked_tol:g} for {self._output_name(worst)}. The best, "
            f"which you get, {finding} {bounds[worst]:.3g}. {advice}",
            ConvergenceWarning,
        )

    def _export_fitted(self) -> State:
        return super()._export_fitted() | {"outputs": STORED_OUTPUTS.write(self._decoder.outputs)}

    def _import_checked(self, fitted: State) -> None:
        super()._import_checked(fitted)
        outputs = entry(fitted, "outputs", STORED_OUTPUTS)
        rules.require(outputs, "'outputs' is empty")
        for each in outputs:
            is_known = each.scaled.scaling.columns < self.n_features_in_
            rules.require(is_known.all(), "a network reads a feature that the box lacks")
        self._set_outputs(outputs, self.certified_)
