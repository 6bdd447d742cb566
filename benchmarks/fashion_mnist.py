"""Table 4 of the NestNet paper: CNN1 (ReLU) against CNN2 (a NestNet) on Fashion-MNIST.

By default it runs the first epochs of the paper's schedule with three seeds. The full protocol is
--epochs 500 --seeds 18. The script can be stopped and started again: a finished run is kept in
results/, and an unfinished one in build/ after each epoch. Delete a run's row to repeat it.
"""

import gzip
import io
import math
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from skorch import NeuralNetClassifier
from skorch.dataset import Dataset
from skorch.helper import predefined_split
from threadpoolctl import threadpool_limits
from torch import nn

from benchmarks._shared.cache import append_row, has_row
from benchmarks._shared.report import RESULTS, command_line, destination, print_table
from sknest._utils.atomic_write import write_atomically
from sknest.nn import NestActivation

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
CHECKPOINTS = Path(__file__).parents[1] / "build" / "fashion_mnist"
HEIGHTS = {"CNN1": 1, "CNN2": 2}
PAPER = {"CNN1": (0.925290, 0.924796, 0.924447), "CNN2": (0.926620, 0.926287, 0.926032)}
RATE = 0.002


class Images(NamedTuple):
    X: np.ndarray
    y: np.ndarray


class TrainingRun(NamedTuple):
    seconds: int
    accuracy: np.ndarray  # On the test set, after each epoch.


def read_idx(path: Path) -> np.ndarray:
    """Read an IDX file of bytes: 0, 0, 8, the number of axes, their sizes, and then the array."""
    content = path.read_bytes()
    content = gzip.decompress(content) if path.suffix == ".gz" else content
    if len(content) < 4 or content[:3] != b"\0\0\x08":
        raise ValueError(
            f"An IDX file of bytes starts with 00 00 08, but {path} starts with "
            f"{content[:4].hex(' ')!r}. Fetch it again."
        )
    start = 4 + 4 * content[3]
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    if len(content) != start + math.prod(shape):
        raise ValueError(
            f"By its header, {path} should hold {start + math.prod(shape):,} bytes; "
            f"it holds {len(content):,}. Fetch it again."
        )
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def load(folder: Path, max_images: int | None = None) -> tuple[Images, Images]:
    """Return the training and test sets, standardised by the training set's pixels."""

    def read(name: str) -> np.ndarray:
        for path in folder / name, folder / f"{name}.gz":
            if path.exists():
                return read_idx(path)
        raise FileNotFoundError(
            f"{folder} has no {name} or {name}.gz. Name the folder of Fashion-MNIST's four IDX "
            "files; Debian's package dataset-fashion-mnist has them."
        )

    parts = []
    for part in "train", "t10k":
        X, y = read(f"{part}-images-idx3-ubyte"), read(f"{part}-labels-idx1-ubyte")
        if y.ndim != 1 or X.shape != (len(y), 28, 28):
            raise ValueError(
                f"The {part} files must hold a 28 x 28 image for each label; got shapes {X.shape} "
                f"and {y.shape}. Check that {folder} holds Fashion-MNIST."
            )
        parts.append(
            Images(X[:max_images, None].astype(np.float32), y[:max_images].astype(np.int64))
        )
    mean, deviation = parts[0].X.mean(), parts[0].X.std()
    train, test = (Images((X - mean) / deviation, y) for X, y in parts)
    return train, test


def cnn(height: int) -> nn.Module:
    """The paper's Table 3. One shared sub-network activates the first channel of each layer."""
    # With a generator of its own, the activation leaves both heights the same random weights.
    activation = NestActivation(height=height, channels=[0], generator=torch.Generator())
    layers = nn.Sequential(
        nn.Conv2d(1, 12, 3),
        activation,
        nn.BatchNorm2d(12),
        nn.Conv2d(12, 12, 3),
        activation,
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
        nn.Flatten(),
        nn.BatchNorm1d(1728),
        nn.Linear(1728, 48),
        activation,
        nn.Dropout(0.5),
        nn.BatchNorm1d(48),
        nn.Linear(48, 10),
        nn.BatchNorm1d(10),
    )
    return layers.to(memory_format=torch.channels_last)


def new_net(height: int, test: Images) -> NeuralNetClassifier:
    return NeuralNetClassifier(
        cnn(height),
        criterion=nn.CrossEntropyLoss,
        optimizer=torch.optim.RAdam,
        optimizer__weight_decay=1e-4,
        optimizer__param_groups=[("*.levels.*", {"share": 0.2})],  # Of the learning rate.
        batch_size=128,
        iterator_train__shuffle=True,
        train_split=predefined_split(Dataset(*test)),  # Only recorded: nothing stops early.
        verbose=0,
    ).initialize()


def train_epoch(net: NeuralNetClassifier, epoch: int, training: Images) -> float:
    """Return the accuracy on the test set after this epoch, which is counted from 0."""
    for group in net.optimizer_.param_groups:
        group["lr"] = group.get("share", 1) * RATE * 0.9 ** (epoch // 5)
    net.fit_loop(*training, epochs=1)
    return net.history[-1, "valid_acc"]


def train(
    height: int, seed: int, epochs: int, data: tuple[Images, Images], checkpoint: Path
) -> TrainingRun:
    """Go on from the checkpoint if there is one, and write it after each epoch."""
    torch.manual_seed(seed)
    net = new_net(height, data[1])
    accuracy: list[float] = []
    seconds = 0.0
    if checkpoint.exists():
        state = torch.load(checkpoint)
        net.module_.load_state_dict(state["module"])
        net.optimizer_.load_state_dict(state["optimizer"])
        torch.set_rng_state(state["generator"])
        accuracy, seconds = state["accuracy"], state["seconds"]

    while len(accuracy) < epochs:
        start = time.process_time()
        accuracy.append(float(train_epoch(net, len(accuracy), data[0])))
        seconds += time.process_time() - start
        state = {
            "module": net.module_.state_dict(),
            "optimizer": net.optimizer_.state_dict(),
            "generator": torch.get_rng_state(),
            "accuracy": accuracy,
            "seconds": seconds,
        }
        content = io.BytesIO()
        torch.save(state, content)
        write_atomically(checkpoint, content.getvalue())
    return TrainingRun(round(seconds), np.array(accuracy))


def run(name: str, seed: int, epochs: int, data: tuple[Images, Images], quick: bool) -> TrainingRun:
    cache = destination(RESULTS, "fashion_mnist.csv", quick)
    key = {"name": name, "epochs": epochs, "seed": seed}
    if not has_row(cache, key):
        checkpoint = destination(CHECKPOINTS, f"{name}-{epochs}-{seed}.pt", quick)
        checkpoint.parent.mkdir(parents=True, exist_ok=True)
        with threadpool_limits(1):
            result = train(HEIGHTS[name], seed, epochs, data, checkpoint)
        accuracy = " ".join(f"{score:.4f}" for score in result.accuracy)
        append_row(cache, key | {"seconds": result.seconds, "accuracy": accuracy})
        checkpoint.unlink()
    row = pd.read_csv(cache, index_col=list(key), dtype={"accuracy": str}).loc[name, epochs, seed]
    return TrainingRun(row.seconds, np.array(row.accuracy.split(), dtype=float))


def summarize(curves: np.ndarray) -> tuple[list[float], np.ndarray]:
    """Return Table 4's three accuracies, and each kept run's mean over the last epochs.

    The paper's 100 epochs of 500 become a fifth of them, and its 3 runs of 18 dropped at either
    end become a sixth.
    """
    n_last = math.ceil(curves.shape[1] / 5)
    n_dropped = len(curves) // 6
    final = curves[:, -n_last:].mean(axis=1)
    middle = np.sort(np.argsort(final)[n_dropped : len(curves) - n_dropped])
    mean = curves[middle].mean(axis=0)
    return [mean.max(), np.sort(mean)[-n_last:].mean(), mean[-n_last:].mean()], final[middle]


def report(runs: dict[str, list[TrainingRun]]) -> None:
    rows = []
    finals = {}
    for name, by_seed in runs.items():
        accuracies, finals[name] = summarize(np.array([result.accuracy for result in by_seed]))
        seconds = round(np.mean([result.seconds for result in by_seed]))
        rows.append([name, *(f"{a:.4f}" for a in accuracies), seconds])
        rows.append([f"{name}, paper", *(f"{a:.4f}" for a in PAPER[name]), ""])
    print_table(["Network", "Largest", "Best fifth", "Last fifth", "CPU seconds"], rows)

    difference = finals["CNN2"].mean() - finals["CNN1"].mean()
    if len(finals["CNN1"]) == 1:
        print(f"CNN2 - CNN1 = {difference:+.4f}. One seed shows no spread.")
        return
    spreads = {name: final.std(ddof=1) for name, final in finals.items()}
    rows = []
    for name, final in finals.items():
        rows.append([name, ", ".join(f"{score:.4f}" for score in final), f"{spreads[name]:.4f}"])
    print_table(["Network", "Last fifth, by seed", "Standard deviation"], rows)
    spread = max(spreads.values())
    verdict = "exceeds" if abs(difference) > spread else "does not exceed"
    print(f"CNN2 - CNN1 = {difference:+.4f}, which {verdict} the larger spread, {spread:.4f}.")


def main(argv: list[str] | None = None) -> None:
    parser = command_line(__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=DEBIAN_FOLDER, help="where the four IDX files are"
    )
    parser.add_argument("--epochs", type=int, default=15, help="the paper has 500")
    parser.add_argument("--seeds", type=int, default=3, help="the paper has 18")
    args = parser.parse_args(argv)
    if args.epochs < 1 or args.seeds < 1:
        parser.error(f"it takes at least 1 epoch and 1 seed; got {args.epochs} and {args.seeds}.")
    try:
        data = load(args.folder, 256 if args.quick else None)
    except (OSError, EOFError, ValueError) as error:
        parser.error(str(error))
    seeds = range(args.seeds)
    report({name: [run(name, s, args.epochs, data, args.quick) for s in seeds] for name in HEIGHTS})


if __name__ == "__main__":
    main()
