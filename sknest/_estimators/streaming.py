"""One call to ``partial_fit`` on more rows than fit in memory: one pass, a block at a time."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np
from tqdm.auto import tqdm

from sknest._estimators.blocks import Blocks, stack
from sknest._estimators.ensemble import Ensemble
from sknest._training import snapshot
from sknest._training.net import Net

if TYPE_CHECKING:
    from sknest._estimators.trained import NestNetEstimator, Sample


def stream(model: "NestNetEstimator", blocks: Blocks, classes: Any) -> None:
    """Train every member on each block in turn, so that the data is read once for them all."""
    resume = model.__sklearn_is_fitted__()
    ensemble = model._ensemble if resume else _survey(model, blocks, classes)
    plan = blocks.plan(np.random.default_rng([ensemble.seed, model.n_iter_ if resume else 0]))
    sizes = []
    with snapshot.undo_on_failure(ensemble.nets):
        for block in tqdm(plan, "Training", unit="block", disable=not model.verbose):
            sample = _read(model, blocks.read(block), reset=False)
            if len(sample.y):
                model._train(ensemble, sample, None, one_pass=True, quiet=True)
                ensemble = model._ensemble
                sizes.append(len(sample.y))
            del sample  # Or two blocks would be in memory while the next is read.
        if not sizes:
            raise _weightless()
        for net in ensemble.nets:
            _merge_last_epochs(net, sizes)
        model._adopt(ensemble)


def _read(model: "NestNetEstimator", arrays: list[Any], reset: bool) -> "Sample":
    """A block may have no weight at all, as long as another has some."""
    X, y, weight = arrays
    return model._read(X, y, weight, reset, may_be_empty=True)


def _survey(model: "NestNetEstimator", blocks: Blocks, classes: Any) -> Ensemble:
    """Learn the encoding from a block's worth of rows, drawn from all over the data."""
    rng, share = np.random.default_rng(0), blocks.size / blocks.n_rows

    def draw(arrays: list[Any]) -> list[Any]:
        rows = _read(model, arrays, reset=True).rows
        usable = np.arange(len(arrays[-1]))[rows]
        chosen = rng.choice(usable, math.ceil(share * len(usable)), replace=False)
        return [array[chosen] for array in arrays]

    plan = tqdm(blocks.plan(), "Sampling", unit="block", disable=not model.verbose)
    X, y, weight = map(stack, zip(*(draw(blocks.read(block)) for block in plan), strict=True))
    if not len(weight):
        raise _weightless()
    ensemble = model._begin(model._read(X, y, weight, reset=True), classes, streamed=True)
    ensemble.problem = dataclasses.replace(ensemble.problem, n_rows=blocks.n_rows)
    return ensemble


def _merge_last_epochs(net: Net, sizes: list[int]) -> None:
    """skorch has recorded each block as an epoch. Leave one record for the pass."""
    earlier, parts = net.history[: -len(sizes)], net.history[-len(sizes) :]
    loss = float(np.average([part["train_loss"] for part in parts], weights=sizes))
    totals = {key: sum(part[key] for part in parts) for key in ("dur", "train_batch_count")}
    best = all(loss < epoch.get("train_loss", math.inf) for epoch in earlier)
    summary = {"epoch": len(earlier) + 1, "train_loss": loss, "train_loss_best": best}
    net.history[len(earlier) :] = [parts[-1] | totals | summary]


def _weightless() -> ValueError:
    return ValueError("All weights are zero: sample_weight must contain a non-zero number.")
