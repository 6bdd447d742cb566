"""Table 2 and Figure 6 of the NestNet paper: 600,000 spiral points, 500 epochs, six networks.

With --beyond, networks of four layers of 20 try to do better than the paper in 200 epochs.
Each finished run is kept in results/, so the script can be stopped and started again; delete a
run's row to repeat it.
"""

import time
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks._shared.cache import append_row, has_row
from benchmarks._shared.report import IMAGES, RESULTS, command_line, destination, print_table
from sknest import NestNetClassifier, presets
from sknest.datasets import make_spiral

PAPER = {
    (20, 1): 0.738290,
    (20, 2): 0.873631,
    (35, 1): 0.816048,
    (35, 2): 0.995962,
    (50, 1): 0.866118,
    (50, 2): 0.999984,
}
NAMES = {1: "ReLU", 2: "NestNet"}
TRAINING = {
    "batch_norm": False,
    "learning_rate": "cosine",
    "learning_rate_init": 0.004,
    "max_iter": 200,
}
# The last three are of nearly equal size: a wider, a higher and a deeper sub-network.
BEYOND: dict[str, dict[str, Any]] = {
    "ReLU": {"height": 1},
    "paper (3,)": {},
    "zigzag (3,)": {"activation_init": "zigzag"},
    "zigzag (6,)": {"activation_init": "zigzag", "activation_layer_sizes": (6,)},
    "zigzag (3,), height 3": {"activation_init": "zigzag", "height": 3},
    "zigzag (3, 3)": {"activation_init": "zigzag", "activation_layer_sizes": (3, 3)},
}


def run(name: str, seed: int, params: dict[str, Any], cache: Path, quick: bool) -> pd.Series:
    """Return the run's size, CPU seconds and test accuracy after each epoch."""
    key = {"name": name, "seed": seed}
    if not has_row(cache, key):
        X, y = make_spiral(1000 if quick else 600_000, random_state=2 * seed)
        X_test, y_test = make_spiral(len(y) // 10, random_state=2 * seed + 1)
        model = NestNetClassifier(**params, device="cpu", random_state=seed)
        if quick:
            model.set_params(max_iter=2)
        with threadpool_limits(1):
            start = time.process_time()
            model.fit(X, y, X_val=X_test, y_val=y_test)  # Only recorded: nothing stops early.
            seconds = round(time.process_time() - start)
        row = key | {"parameters": model.n_parameters_, "seconds": seconds}
        row["accuracy"] = " ".join(f"{score:.5f}" for score in model.validation_scores_)
        append_row(cache, row)
    result = pd.read_csv(cache, index_col=list(key)).loc[name, seed].copy()
    result["accuracy"] = np.array(result["accuracy"].split(), dtype=float)
    return result


def reproduce(cache: Path, quick: bool) -> None:
    figure, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
    panels = dict(zip((20, 35, 50), axes, strict=True))
    rows = []
    for (width, height), reported in PAPER.items():
        name = NAMES[height]
        params = presets.paper(hidden_layer_sizes=(width,) * 4, height=height)
        result = run(f"{name} {width}", 0, params, cache, quick)
        ours = result.accuracy[-100:].mean()
        rows.append(
            [name, width, result.parameters, f"{ours:.5f}", f"{reported:.5f}", result.seconds]
        )
        (line,) = panels[width].plot(
            np.arange(len(result.accuracy)) + 1, result.accuracy, label=name
        )
        panels[width].axhline(reported, color=line.get_color(), ls=":", label=f"{name}, paper")
        panels[width].set(title=f"Width {width}", xlabel="Epoch")
    print_table(["Network", "Width", "Parameters", "Accuracy", "Paper", "CPU seconds"], rows)
    axes[0].set_ylabel("Test accuracy")
    axes[-1].legend()
    figure.savefig(destination(IMAGES, "spiral_curves.png", quick), dpi=110)


def go_beyond(cache: Path, quick: bool) -> None:
    rows = []
    for name, overrides in BEYOND.items():
        params = presets.paper(**TRAINING, **overrides)
        runs = [run(name, seed, params, cache, quick) for seed in range(3)]
        final = [result.accuracy[-1] for result in runs]
        size = runs[0].parameters, len(runs[0].accuracy)
        rows.append([name, *size, f"{np.median(final):.4f}", ", ".join(f"{a:.4f}" for a in final)])
    print_table(["Activation", "Parameters", "Epochs", "Median accuracy", "Three seeds"], rows)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--beyond", action="store_true", help="try to beat the paper at width 20")
    args = parser.parse_args()
    experiment = go_beyond if args.beyond else reproduce
    experiment(destination(RESULTS, "spiral.csv", args.quick), args.quick)


if __name__ == "__main__":
    main()
