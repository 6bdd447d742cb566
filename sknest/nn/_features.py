"""Learned activations for the input features."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from sknest._utils import shapes


class FeatureActivation(nn.Module):
    """Several learned piecewise linear functions of each input feature.

    Use it as the first layer of a network for tabular data.

    Parameters
    ----------
    knots : array-like of shape (n_features, n_knots)
        At least two knots for each feature, in increasing order. The feature's quantiles work well.
        Repeated knots are allowed. The functions are constant outside the knots.
    n_channels : int, default=4
        The number of functions of each feature.
    generator : torch.Generator, default=None
        A CPU generator for the initial weights. None uses torch's global one.
    device : str or torch.device, default=None
        The device of the weights. None uses torch's default device.
    dtype : torch.dtype, default=None
        The type of the weights. None uses torch's default type.

    Attributes
    ----------
    weight : torch.nn.Parameter of shape (n_features, n_channels, n_knots - 1)
        How much each function rises from one knot to the next.

    See Also
    --------
    NestActivation : A learned activation for hidden layers.

    Notes
    -----
    Each function is a weighted sum of ramps, each of which rises by 1 between two adjacent knots. A
    ramp is the difference of two ReLUs, so the function is a sub-network with a fixed first layer.

    Examples
    --------
    >>> import torch
    >>> from sknest.nn import FeatureActivation
    >>> X = torch.linspace(0, 1, 300).reshape(100, 3)
    >>> knots = X.quantile(torch.linspace(0, 1, 9), dim=0).T
    >>> FeatureActivation(knots, n_channels=4)(X).shape
    torch.Size([100, 12])
    """

    lines: Tensor  # The ramps' slopes and intercepts, of shape (2, n_features, n_knots - 1).

    def __init__(
        self,
        knots: ArrayLike | Tensor,
        n_channels: int = 4,
        *,
        generator: torch.Generator | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.n_channels = shapes.count("n_channels", n_channels)
        knots = torch.asarray(
            knots, dtype=torch.float64, device="cpu", copy=True, requires_grad=False
        )
        if knots.ndim != 2 or knots.shape[1] < 2:
            raise ValueError(
                f"knots must have shape (n_features, n_knots >= 2); got {tuple(knots.shape)}."
            )
        gaps = knots.diff()
        if not (knots.isfinite().all() and (gaps >= 0).all()):
            raise ValueError("Each feature's knots must be finite and in order. Sort them.")
        shapes.affordable(gaps.numel() * self.n_channels, "Use fewer channels or knots.")

        # A ramp is clamp(slope * x + intercept, -1/2, 1/2), centred so that it acts as no bias.
        slopes = torch.where(gaps > 0, 1 / gaps, 0.0)
        midpoints = knots[:, :-1] + gaps / 2
        self.register_buffer("lines", torch.stack([slopes, -slopes * midpoints]))
        n_features, n_ramps = gaps.shape
        shape = (n_features, self.n_channels, n_ramps)
        weight = torch.randn(shape, generator=generator, dtype=torch.float64, device="cpu")
        self.weight = nn.Parameter(weight / n_ramps**0.5)
        self.to(device or torch.empty(0).device, dtype or torch.get_default_dtype())

    def forward(self, x: Tensor) -> Tensor:
        """Apply the functions to each feature.

        Parameters
        ----------
        x : torch.Tensor of shape (..., n_features)
            The inputs.

        Returns
        -------
        y : torch.Tensor of shape (..., n_features * n_channels)
            The channels of the first feature, then those of the second, and so on.
        """
        return torch.einsum("...ft,fct->...fc", self._ramps(x), self.weight).flatten(-2)

    def _ramps(self, x: Tensor) -> Tensor:
        """Map (..., n_features) to (..., n_features, n_ramps)."""
        slopes = self.lines[0]
        intercepts = self.lines[1]
        if x.shape[-1] != len(slopes):
            raise ValueError(f"There are knots for {len(slopes)} features, but got {x.shape[-1]}.")
        return torch.addcmul(intercepts, x[..., None], slopes).clamp(-0.5, 0.5)

    def extra_repr(self) -> str:
        return f"n_features={self.lines.shape[1]}, n_channels={self.n_channels}"


class _PrunedFeatureActivation(FeatureActivation):
    """Has no weights for the repeats with which a feature's knots end. The others are a vector."""

    def __init__(
        self, knots: np.ndarray, n_channels: int, generator: torch.Generator, dtype: torch.dtype
    ) -> None:
        super().__init__(knots, n_channels, generator=generator, dtype=dtype)
        self.n_ramps = tuple(np.count_nonzero(np.diff(knots), axis=1).tolist())
        # Each function starts as large as it would with only its own knots.
        factors = (self.lines.shape[2] / torch.tensor(self.n_ramps).clamp(min=1)).sqrt()
        weight = self.weight.detach() * factors[:, None, None].to(dtype)
        self.weight = nn.Parameter(weight[self._has_weight()])

    def forward(self, x: Tensor) -> Tensor:
        has_weight = self._has_weight()
        weight = self.weight.new_zeros(has_weight.shape).masked_scatter(has_weight, self.weight)
        return torch.einsum("...ft,fct->...fc", self._ramps(x), weight).flatten(-2)

    def _has_weight(self) -> Tensor:
        """Return a mask of shape (n_features, n_channels, most ramps)."""
        device = self.lines.device
        ramps = torch.arange(self.lines.shape[2], device=device)
        is_ramp = ramps < torch.tensor(self.n_ramps, device=device)[:, None]
        return is_ramp[:, None].expand(-1, self.n_channels, -1)
