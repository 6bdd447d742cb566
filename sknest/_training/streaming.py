"""One call to ``partial_fit`` on more rows than fit in memory: one pass, a block at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sknest._data.blocks import Blocks, stack
from sknest._data.sample import Sample
from sknest._model.ensemble import Ensemble
from sknest._training.members import growth
from sknest._training.members.store import MemberStore
from sknest._training.trainer import Trainer

Read = Callable[[Any, Any, Any], Sample]
"""Checks X, y and the weights. A block may have no weight at all, as long as another has some."""

_WEIGHTLESS = "All weights are zero: sample_weight must contain a non-zero number."


def survey(blocks: Blocks, read: Read, verbose: bool) -> Sample:
    """Draw a block's worth of rows from all over the data, to learn the encoding from."""
    rng, share = np.random.default_rng(0), blocks.size / blocks.n_rows

    def draw(arrays: list[Any]) -> list[Any]:
        usable = np.arange(len(arrays[-1]))[read(*arrays).rows]
        chosen = rng.choice(usable, math.ceil(share * len(usable)), replace=False)
        return [array[chosen] for array in arrays]

    plan = tqdm(blocks.plan(), "Sampling", unit="block", disable=not verbose)
    X, y, weight = map(stack, zip(*(draw(blocks.read(block)) for block in plan), strict=True))
    if not len(weight):
        raise ValueError(_WEIGHTLESS)
    return read(X, y, weight)


def stream(trainer: Trainer, store: MemberStore, blocks: Blocks, read: Read) -> Ensemble:
    """Train every member on each block in turn, so that the data is read once for them all."""
    n_epochs = max(len(net.history) for net in store.nets)
    plan, sizes = blocks.plan(np.random.default_rng([store.ensemble.problem.seed, n_epochs])), []
    for block in tqdm(plan, "Training", unit="block", disable=not trainer.verbose):
        sample = read(*blocks.read(block))
        if len(sample.y):
            growth.extend(store, sample, more_to_come=True)
            ensemble = replace(trainer, has_bar=False).train(store, sample)
            sizes.append(len(sample.y))
        del sample  # Or two blocks would be in memory while the next is read.
    if not sizes:
        raise ValueError(_WEIGHTLESS)
    for net in store.nets:
        net.merge_last_epochs(sizes)
    return ensemble
