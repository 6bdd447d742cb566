"""The first layer on sparse rows, at a cost that follows their entries.

Its matrix lies in ``params`` by column, ``column_stride`` apart, so that an entry reads one short
range. A column that a batch lacks has no gradient, but momentum and decay still move it. Those
steps are deferred until the column is next read, and then taken at once. That is Adam's own result
wherever its epsilon is negligible or dominant, and close to it in between.
"""

from typing import NamedTuple

from numpy import ndarray

from sknest._kernels.decorators import taped
from sknest._kernels.dense import FIRST_MOMENT, GRADIENT, SECOND_MOMENT, VALUE
from sknest._kernels.optimizers import MIN_MOMENT, begin_step, flush_to_zero, update_range
from sknest._kernels.simd import LANES, fill, fma, load, maximum, sqrt, store, sum_lanes

# The columns of `DeferredSteps.effects`: what a run of steps without gradients does in all.
VALUE_DECAY = 0  # The factor on the value.
ADAPTIVE_RATE = 1  # The step over mean / sqrt(square), if epsilon is negligible.
EPSILON_RATE = 2  # The step over mean / epsilon, if epsilon is dominant.
MOMENTUM_RATE = 3  # The step over the mean, from RAdam's first steps, which have no denominator.
FIRST_DECAY = 4  # The factor on the first moment.
SECOND_DECAY = 5  # The factor on the second moment.
N_EFFECTS = 6

# The entries of `DeferredSteps.counts`.
N_STEPS = 0  # The steps since every column was last up to date.
N_LISTED = 1  # The columns of this batch.


class CsrArrays(NamedTuple):
    """A matrix in scipy's CSR form."""

    indptr: ndarray
    indices: ndarray
    data: ndarray


class DeferredSteps(NamedTuple):
    """The steps that the columns have yet to take."""

    counts: ndarray  # (2,)
    listed: ndarray  # (n_columns,): the columns of this batch come first.
    n_taken: ndarray  # (n_columns,): a column's steps so far, or -1 less those while it is listed.
    effects: ndarray  # (max_steps + 1, N_EFFECTS): row k sums up all the steps after the first k.


@taped
def densify(
    X: CsrArrays, order: ndarray, first: int, n_samples: int, out: ndarray, n_padded: int
) -> None:
    """Transpose the batch's rows of ``X`` into ``out``."""
    for j in range(len(out)):
        for sample in range(0, n_padded, LANES):
            store(out, j, sample, fill(out, 0.0))
    for sample in range(n_samples):
        row = order[first + sample]
        for k in range(X.indptr[row], X.indptr[row + 1]):
            out[X.indices[k], sample] = X.data[k]


@taped
def list_columns(
    indptr: ndarray,
    indices: ndarray,
    order: ndarray,
    first: int,
    n_samples: int,
    deferred: DeferredSteps,
) -> None:
    """List each column of the batch once. Its count of steps is made negative, as a mark."""
    n_listed = 0
    for sample in range(n_samples):
        row = order[first + sample]
        for k in range(indptr[row], indptr[row + 1]):
            j = indices[k]
            n_taken = deferred.n_taken[j]
            if n_taken >= 0:
                deferred.n_taken[j] = -1 - n_taken
                deferred.listed[n_listed] = j
                n_listed += 1
    deferred.counts[N_LISTED] = n_listed


@taped
def catch_up(
    params: ndarray, segments: ndarray, column_stride: int, deferred: DeferredSteps
) -> None:
    """Take the deferred steps of the listed columns. ``segments`` holds the matrix alone."""
    segment = segments[0]
    for index in range(deferred.counts[N_LISTED]):
        j = deferred.listed[index]
        n_taken = -1 - deferred.n_taken[j]
        if n_taken == deferred.counts[N_STEPS]:
            continue
        effect = deferred.effects[n_taken]
        adaptive_rate = effect[ADAPTIVE_RATE]
        epsilon_rate = effect[EPSILON_RATE]
        if adaptive_rate and epsilon_rate:  # With this epsilon, one step is right at both extremes.
            epsilon = segment.epsilon * adaptive_rate / epsilon_rate
        else:
            epsilon = 1.0
        start = segment.start + j * column_stride
        for k in range(start, start + column_stride, LANES):
            mean = load(params, FIRST_MOMENT, k)
            square = load(params, SECOND_MOMENT, k)
            rate = adaptive_rate / (sqrt(square) + epsilon) + effect[MOMENTUM_RATE]
            store(params, VALUE, k, load(params, VALUE, k) * effect[VALUE_DECAY] - mean * rate)
            store(params, FIRST_MOMENT, k, flush_to_zero(mean * effect[FIRST_DECAY]))
            store(params, SECOND_MOMENT, k, maximum(square * effect[SECOND_DECAY], MIN_MOMENT))


@taped
def update(
    params: ndarray,
    segments: ndarray,
    column_stride: int,
    deferred: DeferredSteps,
    rate_factors: ndarray,
    step: int,
) -> None:
    """Take a step with the listed columns, and note what it would have done to the others."""
    segment = segments[0]
    n_steps = deferred.counts[N_STEPS]
    decay_factor, rate, root_factor, epsilon = begin_step(segment, rate_factors[step])
    for index in range(deferred.counts[N_LISTED]):
        j = deferred.listed[index]
        deferred.n_taken[j] = n_steps + 1
        start = segment.start + j * column_stride
        stop = start + column_stride
        update_range(params, segment, start, stop, decay_factor, rate, root_factor, epsilon, 0.0)

    for n_taken in range(n_steps + 1):
        effect = deferred.effects[n_taken]
        first_decay = effect[FIRST_DECAY]
        first_decay = first_decay * segment.beta1 if first_decay > MIN_MOMENT else 0.0
        second_decay = effect[SECOND_DECAY] * segment.beta2

        adaptive_rate = 0.0
        if root_factor and first_decay:
            adaptive_rate = rate * first_decay / (root_factor * second_decay**0.5)
        epsilon_rate = rate * first_decay if root_factor else 0.0
        momentum_rate = 0.0 if root_factor else rate * first_decay

        effect[VALUE_DECAY] *= decay_factor
        effect[ADAPTIVE_RATE] = effect[ADAPTIVE_RATE] * decay_factor + adaptive_rate
        effect[EPSILON_RATE] = effect[EPSILON_RATE] * decay_factor + epsilon_rate
        effect[MOMENTUM_RATE] = effect[MOMENTUM_RATE] * decay_factor + momentum_rate
        effect[FIRST_DECAY] = first_decay
        effect[SECOND_DECAY] = second_decay if second_decay > MIN_MOMENT else 0.0
    deferred.counts[N_STEPS] = n_steps + 1


@taped
def forward(
    params: ndarray,
    weight: int,
    gain: int,
    X: CsrArrays,
    order: ndarray,
    first: int,
    n_samples: int,
    out: ndarray,
) -> None:
    """Set a row of ``out`` for each sample, without the bias.

    ``weight`` and ``gain`` are starts in ``params``. ``gain`` is negative if the inputs have none.
    """
    column_stride = out.shape[1]
    for sample in range(n_samples):
        row = order[first + sample]
        for i in range(0, column_stride, LANES):
            store(out, sample, i, fill(out, 0.0))
        for k in range(X.indptr[row], X.indptr[row + 1]):
            j = X.indices[k]
            x = X.data[k] * params[VALUE, gain + j] if gain >= 0 else X.data[k]
            for i in range(0, column_stride, LANES):
                column = load(params, VALUE, weight + j * column_stride + i)
                store(out, sample, i, fma(column, x, load(out, sample, i)))


@taped
def backward(
    params: ndarray,
    weight: int,
    gain: int,
    X: CsrArrays,
    order: ndarray,
    first: int,
    n_samples: int,
    grad: ndarray,
) -> None:
    """Add to the gradients of the matrix and the gains. ``grad`` has a row for each sample."""
    column_stride = grad.shape[1]
    for sample in range(n_samples):
        row = order[first + sample]
        for k in range(X.indptr[row], X.indptr[row + 1]):
            j = X.indices[k]
            x = X.data[k] * params[VALUE, gain + j] if gain >= 0 else X.data[k]
            products = fill(grad, 0.0)
            for i in range(0, column_stride, LANES):
                position = weight + j * column_stride + i
                g = load(grad, sample, i)
                products = fma(g, load(params, VALUE, position), products)
                store(params, GRADIENT, position, fma(g, x, load(params, GRADIENT, position)))
            if gain >= 0:
                params[GRADIENT, gain + j] += sum_lanes(products) * X.data[k]


@taped
def to_neuron_rows(
    params: ndarray, bias: int, by_sample: ndarray, n_samples: int, out: ndarray, n_padded: int
) -> None:
    """Transpose the result of `forward`, and add the bias. The padding repeats the last sample."""
    for i in range(len(out)):
        for sample in range(n_padded):
            out[i, sample] = by_sample[min(sample, n_samples - 1), i] + params[VALUE, bias + i]


@taped
def to_sample_rows(grad: ndarray, n_samples: int, by_sample: ndarray) -> None:
    """Transpose a gradient for `backward`."""
    for sample in range(n_samples):
        for i in range(len(grad)):
            by_sample[sample, i] = grad[i, sample]
