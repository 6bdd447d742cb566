"""The first layer on sparse rows, at a cost that follows their entries.

Its matrix lies in ``params`` by column, so that an entry reads one short stretch. A column that a
batch lacks has no gradient, but momentum and decay still move it. Those steps are put off until the
column is next read, and then taken at once. That is Adam's own result wherever its epsilon is
negligible or dominant, and close to it in between.
"""

from typing import NamedTuple

from numpy import ndarray

from sknest._kernels.dense import GRADIENT, MEAN, SQUARE, VALUE
from sknest._kernels.jit import taped
from sknest._kernels.optimizers import TINY, adam_stretch, advance, without_tiny
from sknest._kernels.simd import LANES, fill, fma, load, maximum, sqrt, store, total

N_EFFECTS = 6
KEEP, ADAPTED, DAMPED, PLAIN, FIRST_DECAY, SECOND_DECAY = range(N_EFFECTS)
STEP, N_LISTED = range(2)


class Entries(NamedTuple):
    """A matrix in scipy's CSR form."""

    starts: ndarray
    columns: ndarray
    values: ndarray


class Arrears(NamedTuple):
    """The steps that the columns have missed."""

    counts: ndarray  # The STEP that is next, and the N_LISTED.
    listed: ndarray  # The columns of this batch.
    settled: ndarray  # For each column, the steps that it has taken or is listed for.
    effects: ndarray  # For each count of those, what all the later steps do together.


@taped
def densify(
    X: Entries, order: ndarray, first: int, size: int, out: ndarray, n: int
) -> None:  # fmt: skip
    """Transpose some rows into ``out``."""
    for j in range(len(out)):
        for sample in range(0, n, LANES):
            store(out, j, sample, fill(out, 0.0))
    for sample in range(size):
        row = order[first + sample]
        for k in range(X.starts[row], X.starts[row + 1]):
            out[X.columns[k], sample] = X.values[k]


@taped
def list_columns(
    starts: ndarray, columns: ndarray, order: ndarray, first: int, size: int, arrears: Arrears
) -> None:
    """List each column of the batch once. Its count of steps is negated, as a mark."""
    count = 0
    for sample in range(size):
        row = order[first + sample]
        for k in range(starts[row], starts[row + 1]):
            taken = arrears.settled[columns[k]]
            if taken >= 0:
                arrears.settled[columns[k]], arrears.listed[count] = -1 - taken, columns[k]
                count += 1
    arrears.counts[N_LISTED] = count


@taped
def catch_up(params: ndarray, segments: ndarray, pitch: int, arrears: Arrears) -> None:
    """Take the steps that the listed columns have missed."""
    segment, effects = segments[0], arrears.effects
    for index in range(arrears.counts[N_LISTED]):
        j = arrears.listed[index]
        taken = -1 - arrears.settled[j]
        if taken == arrears.counts[STEP]:
            continue
        adapted, damped = effects[taken, ADAPTED], effects[taken, DAMPED]
        epsilon = segment.epsilon * adapted / damped if adapted and damped else 1.0
        for k in range(segment.start + j * pitch, segment.start + (j + 1) * pitch, LANES):
            mean, square = load(params, MEAN, k), load(params, SQUARE, k)
            push = adapted / (sqrt(square) + epsilon) + effects[taken, PLAIN]
            store(params, VALUE, k, load(params, VALUE, k) * effects[taken, KEEP] - mean * push)
            store(params, MEAN, k, without_tiny(mean * effects[taken, FIRST_DECAY]))
            store(params, SQUARE, k, maximum(square * effects[taken, SECOND_DECAY], TINY))


@taped
def update(
    params: ndarray, segments: ndarray, pitch: int, arrears: Arrears, factors: ndarray, step: int
) -> None:
    """Take a step with the listed columns, and note what it would have done to the others."""
    segment, effects, now = segments[0], arrears.effects, arrears.counts[STEP]
    keep, rate, adapt, epsilon = advance(segment, factors[step])
    for index in range(arrears.counts[N_LISTED]):
        j = arrears.listed[index]
        start, arrears.settled[j] = segment.start + j * pitch, now + 1
        adam_stretch(params, segment, start, start + pitch, keep, rate, adapt, epsilon, 0.0)
    for taken in range(now + 1):
        first, second = effects[taken, FIRST_DECAY], effects[taken, SECOND_DECAY]
        first, second = first * segment.beta1 if first > TINY else 0.0, second * segment.beta2
        adapted = rate * first / (adapt * second**0.5) if adapt and first else 0.0
        effects[taken, KEEP] *= keep
        effects[taken, ADAPTED] = effects[taken, ADAPTED] * keep + adapted
        effects[taken, DAMPED] = effects[taken, DAMPED] * keep + (rate * first if adapt else 0.0)
        effects[taken, PLAIN] = effects[taken, PLAIN] * keep + (0.0 if adapt else rate * first)
        effects[taken, FIRST_DECAY], effects[taken, SECOND_DECAY] = first, second * (second > TINY)
    arrears.counts[STEP] = now + 1


@taped
def forward(
    params: ndarray, weight: int, gain: int, X: Entries, order: ndarray, first: int, size: int,
    out: ndarray,
) -> None:  # fmt: skip
    """Set a row of ``out`` for each sample. ``gain`` is negative if the inputs have none."""
    pitch = out.shape[1]
    for sample in range(size):
        row = order[first + sample]
        for i in range(0, pitch, LANES):
            store(out, sample, i, fill(out, 0.0))
        for k in range(X.starts[row], X.starts[row + 1]):
            j = X.columns[k]
            x = X.values[k] * params[VALUE, gain + j] if gain >= 0 else X.values[k]
            for i in range(0, pitch, LANES):
                column = load(params, VALUE, weight + j * pitch + i)
                store(out, sample, i, fma(column, x, load(out, sample, i)))


@taped
def backward(
    params: ndarray, weight: int, gain: int, X: Entries, order: ndarray, first: int, size: int,
    g: ndarray,
) -> None:  # fmt: skip
    """Add to the gradients of the matrix and the gains. ``g`` has a row for each sample."""
    pitch = g.shape[1]
    for sample in range(size):
        row = order[first + sample]
        for k in range(X.starts[row], X.starts[row + 1]):
            j, products = X.columns[k], fill(g, 0.0)
            x = X.values[k] * params[VALUE, gain + j] if gain >= 0 else X.values[k]
            for i in range(0, pitch, LANES):
                at, u = weight + j * pitch + i, load(g, sample, i)
                products = fma(u, load(params, VALUE, at), products)
                store(params, GRADIENT, at, fma(u, x, load(params, GRADIENT, at)))
            if gain >= 0:
                params[GRADIENT, gain + j] += total(products) * X.values[k]


@taped
def by_neuron(params: ndarray, bias: int, rows: ndarray, size: int, out: ndarray, n: int) -> None:
    """Transpose the samples' rows, and add the bias."""
    for i in range(len(out)):
        for sample in range(n):
            out[i, sample] = rows[min(sample, size - 1), i] + params[VALUE, bias + i]


@taped
def by_sample(g: ndarray, size: int, out: ndarray) -> None:
    for sample in range(size):
        for i in range(len(g)):
            out[sample, i] = g[i, sample]
