"""``partial_fit``: one pass over some rows, or over more than fit in memory, a block at a time."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from sknest._data.blocks import RowBlocks, stack
from sknest._data.sample import Sample
from sknest._training.calibration.calibrate import calibrate
from sknest._training.encoding import share_rows
from sknest._training.members.growth import grow_model
from sknest._training.members.store import MemberStore
from sknest._training.plan import Plan, RunOptions
from sknest._training.resources.budget import Budget
from sknest._training.trained_model import TrainedModel
from sknest._training.trainer import train_members

ReadBlock = Callable[[Any, Any, Any], Sample]
"""Checks X, y and the weights. A block may have no weight at all, as long as another has some."""

_NO_WEIGHT = "All weights are zero: sample_weight must contain a non-zero number."


def train_one_pass(
    store: MemberStore, plan: Plan, sample: Sample, options: RunOptions
) -> TrainedModel:
    unlimited = Budget()
    folds = share_rows(store, plan, sample)
    no_scorers: list[Any] = [None] * len(folds)
    trained = train_members(store, plan, folds, no_scorers, options, unlimited)
    return calibrate(store, plan, trained, unlimited, sample)


def sample_blocks(blocks: RowBlocks, read: ReadBlock, verbose: bool) -> Sample:
    """Draw a block's worth of rows from all over the data, to learn the encoding from."""
    rng = np.random.default_rng(0)
    share = blocks.size / blocks.n_rows

    def draw(arrays: list[Any]) -> list[Any]:
        usable = np.arange(len(arrays[-1]))[read(*arrays).rows]
        chosen = rng.choice(usable, math.ceil(share * len(usable)), replace=False)
        return [array[chosen] for array in arrays]

    order = tqdm(blocks.plan(), "Sampling", unit="block", disable=not verbose)
    drawn = [draw(blocks.read(block)) for block in order]
    X, y, weight = (stack(arrays) for arrays in zip(*drawn, strict=True))
    if not len(weight):
        raise ValueError(_NO_WEIGHT)
    return read(X, y, weight)


def train_on_blocks(
    store: MemberStore, plan: Plan, blocks: RowBlocks, read: ReadBlock, options: RunOptions
) -> TrainedModel:
    """Train every member on each block in turn, so that the data is read once for them all."""
    n_epochs = max(len(net.history) for net in store.nets)
    order = blocks.plan(np.random.default_rng([store.ensemble.problem.seed, n_epochs]))
    block_sizes = []
    for block in tqdm(order, "Training", unit="block", disable=not options.verbose):
        sample = read(*blocks.read(block))
        if len(sample.y):
            grow_model(store, sample, more_to_come=True)
            model = train_one_pass(store, plan, sample, replace(options, shows_epochs=False))
            block_sizes.append(len(sample.y))
        del sample  # Or two blocks would be in memory while the next is read.
    if not block_sizes:
        raise ValueError(_NO_WEIGHT)
    for net in store.nets:
        net.merge_last_epochs(block_sizes)
    return model
