"""solver="evidence" as an engine: how a member starts, what it may cost, and its epochs."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import pairwise

import numpy as np
import torch
from skorch import NeuralNet
from threadpoolctl import ThreadpoolController

from sknest._engines.batches import Batches, RowSubset
from sknest._engines.eager import EagerEngine, first_present
from sknest._model.architecture import Architecture
from sknest._model.isolation import ordinary_torch
from sknest._model.member import tensors
from sknest._model.parts.inputs import Embeddings
from sknest._model.parts.layers import Layers
from sknest._model.parts.vote import Vote
from sknest._surrogate import designs
from sknest._surrogate.evidence import FIRST_DAMPING, EvidenceMaximizer
from sknest._surrogate.linearization import Linearization, grid_name
from sknest._surrogate.prior import Prior

MAX_DERIVATIVES = 2**27
_FIRST_ROUND, _ROUND = 10, 5  # The steps before the evidence is first asked, and between.
_SETTLED = 1e-3  # If new precisions gain less than this, they are as good as the old ones.
_FIRST_BIAS = 0.5


def check_rows(architectures: list[Architecture], n_rows: int) -> None:
    priors = filter(None, (architecture.find(Prior) for architecture in architectures))
    if n_rows > (most := MAX_DERIVATIVES // max(len(p.groups) * p.n_outputs for p in priors)):
        raise ValueError(
            f'solver="evidence" holds a derivative for each row, target and unknown, and at most '
            f"{MAX_DERIVATIVES:,}. That allows {most:,} rows here; got {n_rows:,}. Fit on a sample "
            'or on one target at a time, or use solver="lm" or "auto".'
        )


def draw_start(net: NeuralNet, sketch: designs.Design) -> None:
    layers, rng = net.architecture.layers, np.random.default_rng(net.module__seed)
    found, places = {}, designs.places()
    for layer, (n_in, n_out) in enumerate(pairwise(layers.sizes)):
        weight = rng.normal(0, sketch.spread / n_in**0.5, (n_out, n_in))
        bias, curves = rng.normal(0, _FIRST_BIAS, n_out), [sketch.start]
        if layer == 0 and sketch.inputs:
            weight, bias = np.eye(n_in).repeat(len(sketch.inputs), axis=0), np.zeros(n_out)
            curves = list(sketch.inputs) * n_in
        if layer < len(layers.hidden_layer_sizes):
            found[grid_name(layer, "values")] = np.array([[curve(places)] for curve in curves])
        else:
            weight[layers.constant_outputs] = bias[layers.constant_outputs] = 0
        found |= {f"network.linears.{layer}.weight": weight, f"network.linears.{layer}.bias": bias}
    with ordinary_torch():
        write(tensors(net.module_), found)


def write(named: Mapping[str, torch.Tensor], values: Mapping[str, np.ndarray]) -> None:
    for name, array in values.items():
        named[name].detach().copy_(torch.from_numpy(array))


def posterior_of(net: NeuralNet, rows: RowSubset) -> EvidenceMaximizer:
    weights = {name: each.numpy(force=True) for name, each in tensors(net.module_).items()}
    return EvidenceMaximizer(Linearization(net.architecture, weights), *rows.data.dense(rows.index))


class EvidenceEngine(EagerEngine):
    """An epoch is one step on all rows. The history keeps the damping, for a warm start."""

    posterior: EvidenceMaximizer | None = None

    @staticmethod
    def obstacle(net: NeuralNet) -> str | None:
        kinds = {type(part) for part in net.architecture.parts} - {Embeddings, Layers, Prior, Vote}
        found = {f"the part {kind.__name__}": True for kind in kinds}
        found["a member that another solver began"] = not net.architecture.find(Prior)
        found["frozen weights"] = not all(w.requires_grad for w in net.module_.parameters())
        return net.customisation() or first_present(found)

    def open(self, batches: Batches) -> None:
        self.posterior = None  # A callback may have changed the weights.

    def train_epoch(self, batches: Batches, factors: np.ndarray, rng: np.random.Generator) -> float:
        history, n_done = self.net.history, len(self.net.history) - 1
        self.check_cancelled()
        if self.posterior is None:
            self.posterior = posterior_of(self.net, batches.rows)
            self.posterior.damping = history[-2].get("damping", 1.0) if n_done else FIRST_DAMPING
            self.named = tensors(self.net.module_)
        found = self.posterior
        with one_blas_thread(), np.errstate(all="ignore"):  # A step that overflows is not taken.
            found.linearise()
            self.converged = found.descend() < _SETTLED and _ends_a_round(n_done)
            if _ends_a_round(n_done + 1):
                found.reweigh()
            spreads = {"prior.precisions": found.precisions, "prior.noise": found.noise}
            write(self.named, found.tangent.tensors(found.point) | spreads)
            history.record("damping", float(found.damping))
            return float(np.mean((found.outputs - found.y) ** 2 * found.weight)) / 2


def _ends_a_round(n_steps: int) -> bool:
    return n_steps >= _FIRST_ROUND and n_steps % _ROUND == 0


class _OneThread:
    """NumPy and SciPy each have a pool of BLAS threads, and the two fight over small matrices.

    The limit holds for the whole process, so the last fit to leave it lifts it.
    """

    def __init__(self) -> None:
        self.pools, self.limit = ThreadpoolController().select(user_api="blas"), ExitStack()
        self.lock, self.n_inside = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        try:
            with self.lock:
                self.n_inside += 1
                if self.n_inside == 1:
                    self.limit.enter_context(self.pools.limit(limits=1))
            yield
        finally:
            with self.lock:
                self.n_inside -= 1
                if not self.n_inside:
                    self.limit.close()


one_blas_thread = _OneThread()
