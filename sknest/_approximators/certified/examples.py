"""The points that a network is trained and tested on. They gather where its errors peak."""

from collections.abc import Callable

import numpy as np

from sknest._approximators.certified.network import SplineNetwork
from sknest._approximators.certified.training import Examples

_MIN_EVEN = 256  # The evenly spread examples in a training set,
_MIN_HARD = 256  # and the hard ones.
_HARD_PER_PARAMETER = 6
_MAX_HARD = 2**14  # Older ones are forgotten.
_N_NEIGHBOURS = 12  # Tried around each peak, in each round.
_N_ROUNDS = 3
_LOG_DISTANCES = (-5, -0.5)  # From a peak to a neighbour, along each axis of the scaled box.


class ExamplePool:
    """`even` has examples from all over the box, in an order in which any first few are spread out.

    `sample` gives the examples at any inputs. It is None if only `even` is known of the target.
    `is_slow` says that it takes too long for a search among the neighbours of an example.
    """

    def __init__(
        self,
        even: Examples,
        sample: Callable[[np.ndarray], Examples] | None,
        rng: np.random.Generator,
        is_slow: bool = False,
    ) -> None:
        self.even = even
        self._hard = even.select(slice(0))
        self._sample = sample
        self._rng = rng
        self._tries_neighbours = sample is not None and not is_slow

    @property
    def all(self) -> Examples:
        return self.even.joined(self._hard)

    def few(self) -> Examples:
        """Return the smallest training set."""
        return self.training_set(n_parameters=0, examples_per_parameter=0)

    def training_set(self, n_parameters: int, examples_per_parameter: int) -> Examples:
        n_even = max(examples_per_parameter * n_parameters, _MIN_EVEN)
        n_hard = max(_HARD_PER_PARAMETER * n_parameters, _MIN_HARD)
        return self.even.select(slice(n_even)).joined(self._hard.select(slice(-n_hard, None)))

    def add_peaks(self, network: SplineNetwork, level: float) -> float:
        """Add hard examples where the network's error is above a level. Return its worst error."""
        examples = self.all
        errors = abs(examples.errors(network))
        n_peaks = max(network.n_parameters // 2, 16)
        # The very highest tend to be neighbours, so most are drawn from further down.
        highest = np.argsort(-errors)[: 8 * n_peaks]
        highest = highest[errors[highest] >= 0.9 * min(level, errors.max())]
        n_kept = n_peaks // 4
        chosen = [*highest[:n_kept], *self._rng.permutation(highest[n_kept:])[: n_peaks - n_kept]]

        peaks = self._climbed(network, examples.select(np.array(chosen, dtype=int)))
        peak_errors = abs(peaks.errors(network))
        self._add(peaks.select(peak_errors > level))
        return float(peak_errors.max(initial=errors.max()))

    def add_failures(self, network: SplineNetwork, inputs: np.ndarray) -> None:
        """Add points at which a proof failed, with the peaks near them.

        The worst comes first. It may be on a narrow feature that no example has met, so it brings
        neighbours at all distances.
        """
        assert self._sample is not None
        failures = self._sample(inputs)
        if self._tries_neighbours:
            self._add(self._neighbours(inputs[:, :1], 8 * _N_NEIGHBOURS))
        self._add(self._climbed(network, failures))

    def _add(self, examples: Examples) -> None:
        self._hard = self._hard.joined(examples).select(slice(-_MAX_HARD, None))

    def _neighbours(self, inputs: np.ndarray, count: int) -> Examples:
        """Return a random neighbour of each point, then another of each, and so on."""
        assert self._sample is not None
        inputs = np.tile(inputs, count)
        distances = 10 ** self._rng.uniform(*_LOG_DISTANCES, inputs.shape)
        return self._sample(inputs + distances * self._rng.normal(size=inputs.shape))

    def _climbed(self, network: SplineNetwork, examples: Examples) -> Examples:
        """Move each example to a neighbour with a larger error, a few times."""
        n_examples = len(examples.targets)
        if not self._tries_neighbours or n_examples == 0:
            return examples
        for _ in range(_N_ROUNDS):
            rivals = examples.joined(self._neighbours(examples.inputs, _N_NEIGHBOURS))
            errors = abs(rivals.errors(network)).reshape(-1, n_examples)
            examples = rivals.select(errors.argmax(axis=0) * n_examples + np.arange(n_examples))
        return examples
