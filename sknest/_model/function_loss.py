"""A user's function as the regressor's loss."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from joblib import wrap_non_picklable_objects

from sknest._data import statistics as stats
from sknest._model.losses import AbsoluteError, Loss, SquaredError
from sknest._model.targets import Values

if TYPE_CHECKING:
    from torch import Tensor

_MAX_PROBE_ROWS = 100_000
_MAX_UNCENTRED_SPREADS = 2
_MAX_SLOPE_DRIFT = 100  # If a later call's slope differs by more, it has another function.
_EXAMPLE = "as in `lambda prediction, y: (prediction - y) ** 2`"
NO_FUNCTION = (
    "This model was trained with a function as its loss, which a stored model does not hold. To "
    "train it further, give the function to the estimator with set_params(loss=your_function)."
)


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
    """Training sees each target's losses over their typical slope, so that units do not matter.

    The function is not stored. Each call to ``fit`` or ``partial_fit`` supplies it again.
    """

    slopes: tuple[float, ...] = field(repr=False)  # One for each target.
    # If the function ignores outliers, the level of the quantile loss that it most resembles.
    like_quantile: float | None = field(repr=False)
    function: UserFunction | None = field(default=None, compare=False, repr=False)

    has_natural_zero = False
    needs_exact_y = True  # The function may compare y with a value such as 0.7.
    clips_far_targets = False  # The function may look for a placeholder, such as -999999.

    @property
    def quantile_level(self) -> float | None:
        return self.like_quantile

    def value(self, outputs: Tensor, y: Tensor) -> Tensor:
        import torch

        if self.function is None:
            raise ValueError(NO_FUNCTION)
        columns = self.function(outputs, y).unbind(dim=1)
        scaled = [losses / slope for losses, slope in zip(columns, self.slopes, strict=True)]
        return torch.stack(scaled, dim=1)

    def in_reported_units(self, mean_value: float) -> float:
        return mean_value * self.slopes[0] if len(self.slopes) == 1 else mean_value

    def start(self, y: np.ndarray, weight: np.ndarray, n_outputs: int) -> np.ndarray:
        assert self.function is not None
        return _best_constant(self.function, y, weight)[0]

    def with_spread(self, spread: np.ndarray) -> tuple[Self, np.ndarray]:
        assert self.function is not None
        spread = _nearest_power_of_two(spread)
        # Only a function that resembles a quantile is rescaled, and its slope grows as the spread.
        slopes = np.array(self.slopes) * np.ravel(spread / self.function.spread)
        function = UserFunction(self.function.function, self.function.centre, spread)
        return replace(self, slopes=tuple(slopes.tolist()), function=function), spread

    def with_function(
        self, function: Callable[..., Any], targets: Values, y: np.ndarray, weight: np.ndarray
    ) -> Self:
        """Take the function of a later call, which may be another one, and check it on this y."""
        scaled = UserFunction(function, targets.centre, targets.spread)
        new_slopes = _typical_slopes(scaled, targets.encode(y), weight)
        has_drifted = np.abs(np.log(new_slopes / self.slopes)) > np.log(_MAX_SLOPE_DRIFT)
        slopes = np.where(has_drifted, new_slopes, self.slopes)
        return replace(self, slopes=tuple(slopes.tolist()), function=scaled)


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
    encoded = (columns - centre.ravel()) / spread.ravel()

    slopes = _typical_slopes(scaled, encoded, weight)
    like_quantile = _implied_quantile(scaled, encoded, weight) if prefers_median.any() else None
    return Values(FunctionLoss(tuple(slopes.tolist()), like_quantile, scaled), centre, spread)


def _scaling(values: np.ndarray, weight: np.ndarray, is_robust: bool) -> tuple[float, float]:
    """Return a centre and a spread with which the function gets y back as it was.

    Dividing by a power of two is exact. So is subtracting a multiple of it, except from a value
    far nearer to zero. A target that lies near zero is therefore not centred.
    """
    if stats.is_constant(values.min(), values.max()):
        return float(values[0]), 1.0
    centre, spread = (AbsoluteError() if is_robust else SquaredError()).locate(values, weight)
    spread = float(_nearest_power_of_two(spread))
    n_spreads = round(centre / spread)
    if abs(n_spreads) <= _MAX_UNCENTRED_SPREADS:
        return 0.0, spread
    return n_spreads * spread, spread


def _nearest_power_of_two(values: Any) -> np.ndarray:
    return np.asarray(np.exp2(np.round(np.log2(values))))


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


def _typical_slopes(function: UserFunction, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return the usual size of each target's gradient, for an error of 1 in the encoded y."""
    start, _ = _best_constant(function, y, weight)
    y, _ = _probe_rows(y, weight)
    losses, slopes_at_start = _losses_and_slopes(function, start, y)
    if not np.isfinite(losses).all():
        row, target = np.argwhere(~np.isfinite(losses))[0]
        centre = function.centre.ravel()[target]
        spread = function.spread.ravel()[target]
        raise ValueError(
            f"loss must be finite, but is {losses[row, target]} for the prediction "
            f"{start[target] * spread + centre:g} and y={y[row, target] * spread + centre:g}. "
            "Guard its divisions and logarithms, as with `clamp`."
        )

    slopes_beside_y = np.vstack([_losses_and_slopes(function, y + step, y)[1] for step in (-1, 1)])
    typical = [
        # A function with a wide tolerance may be flat beside y.
        _median_size(beside_y) or _median_size(at_start)
        for beside_y, at_start in zip(slopes_beside_y.T, slopes_at_start.T, strict=True)
    ]
    if not any(typical):
        raise ValueError(
            "loss must have a gradient with respect to the prediction, but it has none. Write it "
            f"with torch operations that are not flat, and without `detach`, {_EXAMPLE}."
        )
    return np.array([slope or 1.0 for slope in typical])  # It may ignore one of several targets.


def _implied_quantile(function: UserFunction, y: np.ndarray, weight: np.ndarray) -> float:
    """Return the quantile whose loss has the function's ratio of slopes below and above y."""
    y, _ = _probe_rows(y, weight)
    below = _median_size(_losses_and_slopes(function, y - 1, y)[1])
    above = _median_size(_losses_and_slopes(function, y + 1, y)[1])
    if below == above:
        return 0.5
    return float(np.clip(below / (below + above), 0.01, 0.99))


def _median_size(slopes: np.ndarray) -> float:
    """Return the median size of the slopes that are finite and not zero, or else 0."""
    sizes = np.abs(slopes[np.isfinite(slopes) & (slopes != 0)])
    return float(np.median(sizes)) if len(sizes) else 0.0


def _probe_rows(y: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return evenly spaced rows, with weights that sum to 1."""
    step = -(-len(y) // _MAX_PROBE_ROWS)
    weight = weight[::step] / weight[::step].max()
    return y[::step], weight / weight.sum()


def _losses_and_slopes(
    function: UserFunction, predictions: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's loss and its derivative. ``predictions`` broadcasts to y."""
    import torch

    from sknest._model.isolation import ordinary_torch

    with ordinary_torch():
        outputs = torch.tensor(np.broadcast_to(predictions, y.shape).copy(), requires_grad=True)
        try:
            losses = function(outputs, torch.tensor(y))
        except RuntimeError as error:
            raise ValueError(
                f"loss must take two torch tensors, but it raised: {error} Write it with torch "
                f"operations, which give it a gradient, {_EXAMPLE}."
            ) from error
        gradient = None
        if losses.requires_grad:
            (gradient,) = torch.autograd.grad(losses.sum(), outputs, allow_unused=True)
    slopes = np.zeros(y.shape) if gradient is None else gradient.numpy()
    return losses.double().numpy(force=True), slopes
