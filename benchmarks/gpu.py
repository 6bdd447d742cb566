"""The torch engine on a GPU, beside the plain skorch NestNet on the same GPU.

Both fit the paper's spiral network. The compiled engine on one CPU core shows whether the GPU pays.
"""

from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks._plain_nestnet import plain_nestnet
from benchmarks._report import command_line, print_table
from benchmarks.speed import nestnet, race, spiral


def fit(model: Any, X: np.ndarray, y: np.ndarray, device: torch.device) -> None:
    model.fit(X, y)
    getattr(torch, device.type).synchronize()


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--device", default="cuda", help='"cuda", "cuda:N", "mps", or "cpu" to try')
    args = parser.parse_args()
    device = torch.device(args.device)
    if not getattr(torch, device.type).is_available():
        parser.error(f"torch finds no {device.type} device. Name another with --device.")
    n_rows, epochs, rounds, widths = (
        (1024, 1, 1, [20]) if args.quick else (51_200, 5, 3, [20, 50, 256, 1024])
    )
    X, y = spiral(n_rows)
    rows = []
    for width in widths:
        ours = nestnet(width, epochs, device=device, engine="torch")
        models = ours, plain_nestnet(width, epochs, args.device), nestnet(width, epochs)
        seconds = race(rounds, *(partial(fit, model, X, y, device) for model in models))
        rows.append([width, *(1e3 * seconds / epochs), seconds[1] / seconds[0]])
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"Milliseconds per epoch on {name}, the best of {rounds} whole fits.")
    print_table(["Width", "sknest", "Plain", "sknest on one CPU core", "Plain / sknest"], rows)


if __name__ == "__main__":
    main()
