"""A user's function as the regressor's loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import wrap_non_picklable_objects

from sknest._data import statistics as stats
from sknest._model.losses import Loss
from sknest._model.targets import Values

if TYPE_CHECKING:
    from torch import Tensor

_MAX_PROBE_ROWS = 100_000
_MAX_UNCENTRED_SPREADS = 16
_EXAMPLE = "as in `lambda prediction, y: (prediction - y) ** 2`"


class UserFunction:
    """Calls ``function(prediction, y)`` in y's own units and shape, given encoded matrices."""

    def __init__(
        self, function: Callable[..., Any], centre: np.ndarray, spread: np.ndarray
    ) -> None:
        # skorch copies a criterion to other processes with plain pickle, which refuses a lambda.
        self.function = wrap_non_picklable_objects(function, keep_wrapper=True)
        self.centre = centre
        self.spread = spread
        self._on_device: dict[Any, tuple[Tensor, Tensor]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_device": {}}

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        import torch

        shape = len(y), *self.centre.shape
        centre, spread = self._scaling(outputs.device)
        prediction = outputs.reshape(shape).to(centre) * spread + centre
        losses = self.function(prediction, y.reshape(shape).to(centre) * spread + centre)
        if not isinstance(losses, torch.Tensor):
            raise TypeError(
                f"loss must return a torch tensor; got a {type(losses).__name__}. Write it with "
                f"torch operations, {_EXAMPLE}."
            )
        if losses.shape != shape:
            raise ValueError(
                f"loss must return a loss for each cell of y, here of shape {shape}; got shape "
                f"{tuple(losses.shape)}. Take no mean or sum, {_EXAMPLE}, and give a torch loss "
                'reduction="none".'
            )
        return losses.reshape(len(y), -1)

    def _scaling(self, device: Any) -> tuple[Tensor, Tensor]:
        """Sending these anew would make each step wait for a GPU."""
        import torch

        if device not in self._on_device:
            # float32 would round away the differences between targets such as timestamps.
            dtype = torch.float32 if device.type == "mps" else torch.float64
            with torch.inference_mode(False):
                centre = torch.tensor(self.centre, dtype=dtype, device=device)
                spread = torch.tensor(self.spread, dtype=dtype, device=device)
            self._on_device[device] = centre, spread
        return self._on_device[device]


@dataclass(frozen=True)
class FunctionLoss(Loss):
    """Training sees the function over its typical slope, so that y's units do not matter.

    The function is not stored. Each call to ``fit`` or ``partial_fit`` supplies it again.
    """

    unit: float
    function: UserFunction | None = field(default=None, compare=False, repr=False)

    has_natural_zero = False

    def value(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self.function is None:
            raise ValueError(
                "A stored model does not hold the function that was its loss. Give it to the "
                "estimator with set_params(loss=function), and train through fit or partial_fit."
            )
        return self.function(outputs, y) / self.unit

    def in_reported_units(self, mean_value: float) -> float:
        return mean_value * self.unit

    def start(self, y: np.ndarray, weight: np.ndarray, n_outputs: int) -> np.ndarray:
        assert self.function is not None
        return _best_constant(self.function, y, weight)[0]

    def check_function(self, y: np.ndarray, weight: np.ndarray) -> None:
        """Raise ValueError unless the function can be trained on with this encoded y."""
        assert self.function is not None
        _typical_slope(self.function, y, weight)

    def with_function(self, function: Callable[..., Any], targets: Values) -> Self:
        return replace(self, function=UserFunction(function, targets.centre, targets.spread))


def learn_targets(function: Callable[..., Any], y: np.ndarray, weight: np.ndarray) -> Values:
    """Choose the scale of y for this function, and refuse one that cannot be trained on."""
    row_shape = y.shape[1:]
    columns = y.reshape(len(y), -1)
    unscaled = UserFunction(function, np.zeros(row_shape), np.ones(row_shape))
    _, prefers_median = _best_constant(unscaled, columns, weight)

    scalings = [
        _scaling(column, weight, is_robust)
        for column, is_robust in zip(columns.T, prefers_median, strict=True)
    ]
    centre = np.reshape([centre for centre, _ in scalings], row_shape)
    spread = np.reshape([spread for _, spread in scalings], row_shape)
    scaled = UserFunction(function, centre, spread)
    unit = _typical_slope(scaled, (columns - centre.ravel()) / spread.ravel(), weight)
    return Values(FunctionLoss(unit, scaled), centre, spread)


def _scaling(values: np.ndarray, weight: np.ndarray, is_robust: bool) -> tuple[float, float]:
    """Return a centre and a spread that keep the sign and the relative precision of each value.

    The function gets y back from float32, and may divide by it or compare it with zero. So a
    target is centred only if it lies far from zero, and its spread is a power of two.
    """
    if stats.is_constant(values.min(), values.max()):
        return values[0], 1.0
    if is_robust:
        centre, spread = stats.median_and_spread(values, weight)
    else:
        centre, spread = stats.mean_and_deviation(values, weight)
    spread = 2.0 ** round(np.log2(spread))
    n_spreads = round(centre / spread)
    if abs(n_spreads) <= _MAX_UNCENTRED_SPREADS:
        return 0.0, spread
    return n_spreads * spread, spread


def _best_constant(
    function: UserFunction, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the better of each target's mean and median, and whether that is the median.

    A function that prefers the median ignores outliers, and so should the scale of y.
    """
    y, weight = _probe_rows(y, weight)
    means = np.array([stats.mean_and_deviation(column, weight)[0] for column in y.T])
    medians = np.array([stats.quantiles(column, weight, 0.5) for column in y.T])
    at_mean = weight @ _losses_and_slopes(function, means, y)[0]
    at_median = weight @ _losses_and_slopes(function, medians, y)[0]
    prefers_median = np.isfinite(at_median) & ~(at_mean <= at_median)
    return np.where(prefers_median, medians, means), prefers_median


def _typical_slope(function: UserFunction, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the mean size of the function's gradient near the start of training, on encoded y."""
    start, _ = _best_constant(function, y, weight)
    y, weight = _probe_rows(y, weight)
    losses, _ = _losses_and_slopes(function, start, y)
    if not np.isfinite(losses).all():
        row, target = np.argwhere(~np.isfinite(losses))[0]
        centre, spread = function.centre.ravel()[target], function.spread.ravel()[target]
        raise ValueError(
            f"loss must be finite, but is {losses[row, target]} for the prediction "
            f"{start[target] * spread + centre:g} and y={y[row, target] * spread + centre:g}. "
            "Guard its divisions and logarithms, as with `clamp`."
        )
    # The gradient may vanish at the start, if y is constant. So look to either side too.
    for offset in 0, 1, -1:
        slopes = _losses_and_slopes(function, start + offset, y)[1]
        sizes = np.nan_to_num(np.abs(slopes), nan=0, posinf=0)
        if sizes.any():
            return float(weight @ sizes.mean(axis=1))
    raise ValueError(
        "loss must have a gradient with respect to the prediction, but it has none. Write it with "
        f"torch operations that are not flat, and without `detach`, {_EXAMPLE}."
    )


def _probe_rows(y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced rows, with weights that sum to 1."""
    step = -(-len(y) // _MAX_PROBE_ROWS)
    weight = weight[::step] / weight[::step].max()
    return y[::step], weight / weight.sum()


def _losses_and_slopes(
    function: UserFunction, constant: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's loss at a constant prediction, and its derivative there."""
    import torch

    from sknest._model.isolation import ordinary_torch

    with ordinary_torch():
        outputs = torch.tensor(np.tile(constant, (len(y), 1)), requires_grad=True)
        try:
            losses = function(outputs, torch.tensor(y))
        except RuntimeError as error:
            raise ValueError(
                f"loss must take two torch tensors, but it raised: {error} Write it with torch "
                f"operations, which give it a gradient, {_EXAMPLE}."
            ) from error
        slopes = None
        if losses.requires_grad:
            (slopes,) = torch.autograd.grad(losses.sum(), outputs, allow_unused=True)
    return losses.double().numpy(force=True), np.zeros(
        y.shape
    ) if slopes is None else slopes.numpy()
