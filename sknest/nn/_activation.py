"""The activation that is itself a network."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from sknest._migrations.state_dicts import upgrade_activation_state
from sknest._utils import shapes
from sknest._utils.shapes import GRID, STARTS, KnotGrid, check_nesting, is_lookup, is_spline
from sknest.nn import _functional, _limits
from sknest.nn._maps import FixedMap, FreeMap, GridMap
from sknest.nn._spline import Spline
from sknest.nn._starts import starting_maps


class NestActivation(nn.Module):
    """A trainable activation, computed by a small network, that can replace ``torch.nn.ReLU``.

    This is the activation of a NestNet [1]_. At height 2 it is a ReLU network with one input and
    one output, by default ``w1 @ relu(w0 * x + b0) + b1`` with three hidden units. At a greater
    height, those units share an activation of the next lower height. To share weights between
    layers, use the same instance in each.

    Parameters
    ----------
    hidden_layer_sizes : int or sequence of int, default=(3,)
        The number of units in each hidden layer of the sub-network, at every level of nesting.
    height : int, default=2
        The height of a network that uses this activation. At 1, the activation is ReLU. With all
        levels expanded, it may have at most 65,536 units.
    init : {"paper", "zigzag", "relu", "grid"}, default="paper"
        The shape before training.

        - ``"paper"`` is ``relu(x - 0.2) + relu(x - 0.1) - relu(x)``.
        - ``"zigzag"`` is ``abs(x) - 2 * relu(x - 0.5)``. Like ``"paper"``, it needs at least three
          units to be exact.
        - ``"relu"`` is ReLU.
        - ``"grid"`` also starts as ReLU. It fixes one knot for each unit of the first layer, evenly
          spaced over [-4, 4], and trains the values at the knots. See the Notes for more than 32.
    n_functions : int, default=1
        The number of separate functions. Give 1 to share one among all channels, or the number of
        channels that it applies to.
    channels : sequence of int, default=None
        The channels that it applies to. The others get ReLU. None means all channels.
    dim : int, default=1
        The axis of the input that holds the channels.
    generator : torch.Generator, default=None
        A CPU generator for the weights of any units that `init` does not need. None uses torch's
        global one.
    device : str or torch.device, default=None
        The device of the weights. None uses torch's default device.
    dtype : torch.dtype, default=None
        The type of the weights. None uses torch's default type.

    See Also
    --------
    NestNet : A fully connected network with these activations.
    FeatureActivation : Learned functions of the input features.

    Notes
    -----
    The activation is normally piecewise linear, so its second derivative is zero. If your loss
    contains second derivatives, use ``NestActivation(n, init="grid")`` with ``n`` above 32.

    With more than 32 knots, ``"grid"`` trains at most 35 coefficients of a cubic B-spline, which
    starts as a ReLU with a rounded corner. With one hidden layer and ``height=2``, the activation
    is that spline, extended linearly at both ends. With more layers or a greater height, it
    interpolates linearly between the spline's values at the knots.

    For an infinite input, the result is the function's limit. That is finite if the function is
    constant at that end.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

    Examples
    --------
    >>> import torch
    >>> from sknest.nn import NestActivation
    >>> NestActivation(init="zigzag")(torch.tensor([-1.0, 0.5, 2.0])).tolist()
    [1.0, 0.5, -1.0]
    >>> NestActivation(channels=[0])(torch.zeros(8, 12, 26, 26)).shape
    torch.Size([8, 12, 26, 26])
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (3,),
        *,
        height: int = 2,
        init: str = "paper",
        n_functions: int = 1,
        channels: Sequence[int] | None = None,
        dim: int = 1,
        generator: torch.Generator | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.hidden_layer_sizes = shapes.layer_sizes("the activation's layers", hidden_layer_sizes)
        self.height = shapes.count("height", height)
        self.init = shapes.choice("The activation's init", init, STARTS)
        self.n_functions = shapes.count("n_functions", n_functions)
        self.channels = None if channels is None else _checked_channels(channels)
        self.dim = dim
        if self.channels and self.n_functions not in (1, len(self.channels)):
            raise ValueError(
                f"n_functions must be 1 or {len(self.channels)}, one for each of channels; "
                f"got {n_functions}."
            )
        check_nesting(self.hidden_layer_sizes, self.height, self.n_functions)

        # Innermost first. One level takes the named shape, and the others start as ReLU, which
        # leaves that shape as it is. Knots stay in place only in the level that ReLU activates.
        starts = ["relu"] * (self.height - 1)
        if starts:
            shaped_level = 0 if init == "grid" else -1
            starts[shaped_level] = init
        self.levels = nn.ModuleList(self._level(start, generator) for start in starts)
        self.to(device or torch.empty(0).device, dtype or torch.get_default_dtype())
        if isinstance(self._lookup, Spline):
            self.register_load_state_dict_pre_hook(upgrade_activation_state)

    def _level(
        self, start: str, generator: torch.Generator | None, grid: KnotGrid = GRID
    ) -> nn.ModuleList:
        """Return the affine maps of one sub-network, which starts as the named function."""
        if is_spline(self.hidden_layer_sizes, self.height, start, grid):
            spline = Spline(self.n_functions, self.hidden_layer_sizes[0], grid)
            # It needs no first map. It comes second so that its values are named as any grid's.
            return nn.ModuleList([nn.Identity(), spline])
        maps = starting_maps(start, self.hidden_layer_sizes, self.n_functions, generator, grid)
        level = nn.ModuleList(FreeMap(weight, bias) for weight, bias in maps)
        if start == "grid":
            level[0] = FixedMap(*maps[0])
            level[1] = GridMap(*maps[1], grid)
        return level

    def _use_straight_pieces(self) -> None:
        """Replace the spline by the grid of earlier releases, with the same trained tensor."""
        spline = cast(Spline, self._lookup)
        # The starting weights are drawn, though none of them is kept.
        level = self._level("grid", torch.Generator(), spline.grid._replace(smooth=False))
        level.to(spline.values.device, spline.values.dtype).train(self.training)
        level[1].values = spline.values
        self.levels[0] = level

    def _weights(self) -> Tensor:
        """Return all weights, with shape (n_functions, n_levels, size)."""
        levels = [torch.cat([affine() for affine in level.children()], 1) for level in self.levels]
        return torch.stack(levels, dim=1)

    @property
    def _lookup(self) -> GridMap | Spline | None:
        """The grid or the spline, if it is the whole activation."""
        if is_lookup(self.hidden_layer_sizes, self.height, self.init):
            # By index, because torch 2.6 cannot export a call to get_submodule.
            return cast("GridMap | Spline", cast(nn.ModuleList, self.levels[0])[1])
        return None

    def _evaluate(self, x: Tensor) -> Tensor:
        """Apply each function to its row of a finite ``x`` of shape (n_functions, n)."""
        grid = self._lookup
        if grid is not None:
            return grid.look_up(x)
        return _functional.evaluate(x, self._weights(), self.hidden_layer_sizes)

    def _evaluate_with_limits(self, x: Tensor) -> Tensor:
        """Do as `_evaluate` does, for an ``x`` that may hold infinities."""
        if _limits.is_known_finite(x):
            return self._evaluate(x)
        dtype = torch.promote_types(x.dtype, torch.float32)
        grid = self._lookup
        if grid is not None:
            slopes, intercepts = grid.end_lines(dtype)
        else:
            weights = self._weights().to(x.dtype).to(dtype)  # Rounded as for the finite values.
            levels = _functional.affine_maps(weights, self.hidden_layer_sizes)
            slopes, intercepts = _limits.end_lines(levels)
        # Left in, one infinity would make the gradient of every weight NaN.
        is_infinite = x.isinf()
        y = self._evaluate(x.masked_fill(is_infinite, 0))
        return torch.where(is_infinite, _limits.limits(x, slopes, intercepts), y)

    def forward(self, x: Tensor, *, _assume_finite: bool = False) -> Tensor:
        """Apply the activation to each element.

        Parameters
        ----------
        x : torch.Tensor
            Floating-point inputs of any shape.

        Returns
        -------
        y : torch.Tensor
            The outputs, with the shape of `x`.
        """
        if self.height == 1:
            return torch.relu(x)
        if not x.is_floating_point():
            raise TypeError(f"NestActivation takes floats; got {x.dtype}. Call .float() on it.")
        needs_channels = self.channels is not None or self.n_functions > 1
        if needs_channels and not -x.ndim <= self.dim < x.ndim:
            raise ValueError(
                f"This activation looks for its channels on axis {self.dim}, but the input has "
                f"shape {tuple(x.shape)}. Add a batch axis, or change dim."
            )
        evaluate = self._evaluate if _assume_finite else self._evaluate_with_limits
        if self.channels is None:
            return self._apply_functions(evaluate, x)
        if max(self.channels) >= x.shape[self.dim]:
            raise ValueError(
                f"channels includes {max(self.channels)}, but axis {self.dim} of the input has "
                f"size {x.shape[self.dim]}. Change channels or dim."
            )
        index = torch.tensor(self.channels, device=x.device)
        chosen = self._apply_functions(evaluate, x.index_select(self.dim, index))
        return torch.relu(x).index_copy(self.dim, index, chosen)

    def _apply_functions(self, evaluate: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        """Lay ``x`` out with a row for each function, evaluate it, and restore its shape."""
        if self.n_functions == 1:
            y = evaluate(x.reshape(1, x.numel()))
            return y.reshape(x.shape).to(x.dtype)
        if x.shape[self.dim] != self.n_functions:
            raise ValueError(
                f"This activation has {self.n_functions} functions, one for each channel, but got "
                f"{x.shape[self.dim]} channels on axis {self.dim}. Change n_functions or dim."
            )
        x = x.movedim(self.dim, 0)
        y = evaluate(x.unsqueeze(-1).flatten(1))
        return y.reshape(x.shape).movedim(0, self.dim).contiguous().to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.hidden_layer_sizes}, height={self.height}, init={self.init!r}"


def _checked_channels(channels: Sequence[int]) -> tuple[int, ...]:
    if not isinstance(channels, Iterable):
        raise ValueError(
            f"channels must be a sequence of positions; got {channels!r}. For the first n, pass "
            "range(n)."
        )
    chosen = tuple(shapes.count("Each of channels", channel, 0) for channel in channels)
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"channels must name at least one channel, each once; got {channels!r}.")
    return chosen
