"""The torch engine on a GPU, beside the plain skorch NestNet on the same GPU.

Both fit the paper's spiral network. The compiled engine on the CPU shows whether the GPU pays, for
that network and for a default mixture. Without a GPU, these timings are left out.

The counts need no GPU. They are of what a step asks of a simulated device: operations that are
neither views nor allocations, and waits of the host. A real card may launch several kernels for one
operation.
"""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from copy import deepcopy
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from benchmarks import _simulated_device
from benchmarks._shared.plain_nestnet import plain_nestnet
from benchmarks._shared.report import QUICK_PARAMS, command_line, print_table
from benchmarks.speed import nestnet, race, spiral, table
from sknest import NestNetClassifier


def fit(model: Any, X: np.ndarray, y: np.ndarray, device: torch.device) -> None:
    model.fit(X, y)
    getattr(torch, device.type).synchronize()


def one_network(device: torch.device, name: str, quick: bool) -> None:
    X, y = spiral(1024 if quick else 51_200)
    widths = [20] if quick else [20, 50, 256, 1024]
    epochs = 1 if quick else 5
    rounds = 1 if quick else 3
    rows = []
    for width in widths:
        ours = nestnet(width, epochs, device=device, engine="torch")
        models = ours, plain_nestnet(width, epochs, str(device)), nestnet(width, epochs)
        seconds = race(rounds, *(partial(fit, model, X, y, device) for model in models))
        rows.append([width, *(1e3 * seconds / epochs), seconds[1] / seconds[0]])
    print(f"Milliseconds per epoch on {name}, the best of {rounds} whole fits.")
    print_table(["Width", "sknest", "Plain", "sknest on one CPU core", "Plain / sknest"], rows)


def default_mixture(device: torch.device, name: str, quick: bool) -> None:
    sizes = [200] if quick else [1000, 10**4, 10**5]
    rounds = 1 if quick else 2
    params = QUICK_PARAMS if quick else {}
    make = partial(NestNetClassifier, random_state=0, **params)
    rows = []
    for n_rows in sizes:
        X, y = table(n_rows, 20)
        models = make(device=device, engine="torch"), make(device="cpu")
        seconds = race(rounds, *(partial(fit, model, X, y, device) for model in models))
        rows.append(
            [f"{n_rows:,} rows", models[0].n_estimators_, *seconds, seconds[1] / seconds[0]]
        )
    print(f"Seconds for a default fit on 20 columns, the best of {rounds}.")
    print_table(["Table", "Members", f"Torch on {name}", "Compiled", "Compiled / torch"], rows)


def count_fit(model: Any, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the operations, the waits, the steps that were launched, and the members' steps."""
    steps = []
    hook = register_optimizer_step_post_hook(lambda *_: steps.append(1))
    with hook, _simulated_device.counting() as counts:
        model.fit(X, y)
    nets = getattr(model, "nets_", [model])
    n_member_steps = sum(sum(net.history[:, "train_batch_count"]) for net in nets)
    return np.array([counts.operations.total(), counts.waits.total(), len(steps), n_member_steps])


def count_steps(quick: bool) -> None:
    _simulated_device.install()
    device = _simulated_device.NAME
    n_rows = 512 if quick else 1024
    default = NestNetClassifier(max_iter=1, batch_size=256, device=device, random_state=0)
    if quick:
        default.set_params(effort="fast")
    cases: dict[str, tuple[Any, Callable[[int], Any]]] = {
        "Spiral, plain skorch NestNet": (plain_nestnet(20, 1, device), spiral),
        "Spiral, one member": (nestnet(20, 1, device=device), spiral),
        "Spiral, a stack of 6": (nestnet(20, 1, device=device, n_estimators=6), spiral),
        "Default mixture, 20 columns": (default, partial(table, n_columns=20)),
    }
    rows = []
    for name, (model, make) in cases.items():
        # The difference of two epochs of unlike lengths leaves what the steps alone cost.
        short = count_fit(deepcopy(model), *make(n_rows))
        long = count_fit(model, *make(2 * n_rows))
        operations, waits, n_steps, n_member_steps = long - short
        per_step = [operations / n_steps, waits / n_steps]
        per_member_step = [operations / n_member_steps, waits / n_member_steps]
        rows.append([name, getattr(model, "n_estimators_", 1), *per_step, *per_member_step])
    print("What one more step asks of a simulated device, and one member's share of that.")
    print_table(["Fit", "Members", "Operations", "Waits", "Operations each", "Waits each"], rows)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", help='"cuda" (the default), "cuda:N", "mps", or "cpu" to try')
    parser.add_argument("--no-counts", action="store_true", help="leave out the simulated device")
    args = parser.parse_args()
    device = torch.device(args.device or "cuda")
    if getattr(torch, device.type).is_available():
        name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        one_network(device, name, args.quick)
        default_mixture(device, name, args.quick)
    elif args.device:
        parser.error(f"torch finds no {device.type} device. Name another with --device.")
    else:
        print("No timings: torch finds no CUDA device.\n", flush=True)
    if args.no_counts:
        return
    obstacle = _simulated_device.obstacle()
    if obstacle:
        print(f"No counts: {obstacle}.")
        return
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # The simulation changes torch.
        pool.submit(count_steps, args.quick).result()


if __name__ == "__main__":
    main()
