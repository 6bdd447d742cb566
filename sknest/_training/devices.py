"""Choose the device."""

from typing import Any

import torch

from sknest._model.architecture import Architecture
from sknest._model.settings import Settings
from sknest._shapes import count_weights

# A step on a GPU is taken to cost a millisecond of launches, in which the compiled engine gets
# through about 2^23 products of a weight and a row. The GPU is chosen from twice that, if an epoch
# is long enough to repay starting it. These are estimates, not measurements.
_GPU_STEP = 2**24
_GPU_ROWS = 10_000


def read_device(device: Any) -> torch.device:
    """Check that a device is well named, and present."""
    try:
        found = torch.device(device) if isinstance(device, str | torch.device) else None
    except RuntimeError:
        found = None
    if found is None or found.type not in ("cpu", "cuda", "mps"):
        raise ValueError(
            'device must be "auto", "cpu", "cuda", "cuda:N", "mps" or a torch.device; '
            f"got {device!r}."
        )
    if found.type == "cpu":
        return torch.device("cpu")
    if (found.index or 0) >= (present := _count(found.type)):
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} finds {present} "
            f'{found.type.upper()} devices. Use device="cpu" or "auto", or install a build '
            "of torch for this GPU."
        )
    return found


def _count(kind: str) -> int:
    if kind == "mps":
        return int(torch.backends.mps.is_available())
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def choose_device(
    device: Any, engine: str, architecture: Architecture, settings: Settings, n_rows: int
) -> torch.device:
    if device != "auto":
        found = read_device(device)
        if found.type == "mps" and architecture.dtype == "float64":
            raise ValueError(
                f'solver={settings.solver!r} needs float64, which "mps" lacks. Use device="cpu".'
            )
        return found
    rows = min(settings.batch_size, n_rows) if settings.is_stochastic else n_rows
    large = n_rows >= _GPU_ROWS and rows * count_weights(architecture.layers.sizes) >= _GPU_STEP
    if large and engine != "compiled":
        if _count("cuda"):
            return torch.device("cuda")
        if _count("mps") and architecture.dtype == "float32":
            return torch.device("mps")
    return torch.device("cpu")
