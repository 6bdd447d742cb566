"""Each lemma is held to the height, the size and the values that the paper states."""

import itertools
import math
import random
from fractions import Fraction

import pytest

from sknest.exact import paper

SMALL = [(1, 1), (2, 1), (3, 1), (4, 1), (1, 2), (2, 2), (3, 2), (1, 3), (2, 3)]


def assert_is_floor(network, n_values, delta):
    for level in range(n_values):
        for x in (level, level + (1 - delta) / 3, level + 1 - delta):
            assert network(x) == level


def word(bits):
    return sum(Fraction(bit, 2**place) for place, bit in enumerate(bits, 1))


def assert_sums_bits(network, length):
    words = itertools.product((0, 1), repeat=length)
    if length > 6:  # All words of 8 bits would take most of a minute.
        rng = random.Random(0)
        words = [[0] * length, [1] * length, *(rng.choices((0, 1), k=length) for _ in range(10))]
    for bits in words:
        for k in range(length + 1):
            assert network(k + word(bits)) == sum(bits[:k])


@pytest.mark.parametrize("n", range(1, 6))
def test_lemma_c2(n):
    network = paper.floor(n, Fraction(1, 7))
    assert network.height == 1
    assert network.width <= 4
    assert network.depth <= 4 * n - 1
    assert_is_floor(network, 2**n, Fraction(1, 7))


@pytest.mark.parametrize(("n", "s"), [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)])
def test_lemma_c3(n, s):
    n_values = 2 ** (n ** (s + 1))
    delta = Fraction(1, 3 * n_values)
    g = paper.capped_floor(n, s, delta, 2 ** (n**s))
    network = paper.raise_floor(g, n, s)
    assert network.height == s + 1
    assert network.n_parameters <= g.n_parameters + 12 * n - 7
    assert_is_floor(network, n_values, n_values * delta)


@pytest.mark.parametrize(("n", "r"), SMALL)
def test_lemma_c1(n, r):
    input_steps = math.prod(2 ** (n**i) for i in range(1, r + 1))
    network = paper.nested_floor(n, r, Fraction(1, 5 * input_steps))
    assert network.height == r
    assert network.n_parameters <= (12 * r + 68) * n
    assert_is_floor(network, 2 ** (n**r), Fraction(1, 5))


@pytest.mark.parametrize(("n", "r"), SMALL)
def test_proposition_b1(n, r):
    most = 2 ** (n**r)
    delta = Fraction(1, 9)
    caps = range(most + 1) if most <= 16 else (37, most)
    for J in caps:
        network = paper.capped_floor(n, r, delta, J)
        assert network.height == r
        assert network.n_parameters <= 36 * (r + 7) * n
        assert_is_floor(network, J, delta)
        assert [network(x) for x in (-3, J, J + 0.5, J + 1, 10**6)] == [0, J, J, J, J]


def test_lemma_d1():
    network = paper.piecewise_linear([-1, 0, 3], [2, 0, 1], end_slopes=(5, -2))
    assert (network.height, network.depth, network.width) == (1, 1, 4)
    points = {-2: -3, -1: 2, -0.5: 1, 0: 0, 1: Fraction(1, 3), 3: 1, 5: -3}
    assert {x: network(x) for x in points} == points


@pytest.mark.parametrize("n", range(1, 7))
def test_lemma_d6(n):
    network = paper.bit_sum(n)
    assert network.height == 1
    assert network.width <= 7
    assert network.depth <= 2 * n + 1
    assert_sums_bits(lambda x: network(x % 1, x // 1), n)


@pytest.mark.parametrize("n", range(1, 7))
def test_lemma_d4(n):
    network = paper.packed_bit_sum(n)
    assert network.height == 1
    assert network.n_parameters <= 128 * n + 294
    assert_sums_bits(network, n)


@pytest.mark.parametrize(("n", "r"), [(1, 1), (2, 1), (3, 1), (1, 2), (2, 2)])
def test_lemma_d5(n, r):
    g = paper.nested_bit_sum(n, r)
    network = paper.raise_bit_sum(g, n, r)
    assert network.height == r + 1
    assert network.n_parameters <= g.n_parameters + 114 * (r + 7) * (n + 1)
    assert_sums_bits(network, n ** (r + 1))


@pytest.mark.parametrize(("n", "s"), SMALL)
def test_lemma_d2(n, s):
    network = paper.nested_bit_sum(n, s)
    assert network.height == s
    assert network.n_parameters <= 57 * (s + 7) ** 2 * (n + 1)
    assert_sums_bits(network, n**s)


@pytest.mark.parametrize(("n", "s"), SMALL)
def test_lemma_d3(n, s):
    rng = random.Random(n + 10 * s)
    m = n**s
    for bits in ([[1] * m] * n, [rng.choices((0, 1), k=m) for _ in range(n)]):
        network = paper.stored_bit_sum(bits, n, s)
        assert network.height == s
        assert network.n_parameters <= 58 * (s + 7) ** 2 * (n + 1)
        for j in range(n * m):
            assert network(j) == sum(bits[j // m][: j % m + 1])


@pytest.mark.parametrize(("n", "s"), SMALL)
def test_proposition_b2(n, s):
    rng = random.Random(n + 10 * s)
    eps = Fraction(2, 7)
    for length in {n ** (s + 1), n**s // 2 + 1}:
        y = [Fraction(100)]
        while len(y) < length:
            y.append(y[-1] + eps * Fraction(rng.randint(-3, 3), 3))
        network = paper.point_fit(y, eps, n, s)
        assert network.height == s
        assert network.n_parameters <= 350 * (s + 7) ** 2 * (n + 1)
        assert [network(j) for j in range(length)] == [value // eps * eps for value in y]
        assert all(0 <= network(x) <= max(y) for x in (-5, 0.5, length - 0.3, 10**4))


@pytest.mark.parametrize("s", [1, 2, 3])
def test_sizes_are_linear_in_n(s):
    sizes = [paper.point_fit([0], 1, n, s).n_parameters for n in (4, 8, 12)]
    assert sizes[2] - sizes[1] == sizes[1] - sizes[0]


def ridge(x):
    """1-Lipschitz in up to three dimensions, and rational."""
    return abs(sum(x) / len(x) - Fraction(2, 5))


def theorem_network(d, n, s):
    K = paper.cells_per_axis(d, n, s)
    corners = itertools.product([Fraction(k, K) for k in range(K)], repeat=d)
    delta = Fraction(1, 3 * K)
    return paper.grid_fit(list(map(ridge, corners)), d, n, s, delta), K, delta


@pytest.mark.parametrize(("d", "s", "n"), list(itertools.product((1, 2, 3), (1, 2, 3), (1, 2))))
def test_theorem_a1(d, s, n):
    network, K, delta = theorem_network(d, n, s)
    assert network.height == s
    assert network.n_parameters <= 355 * d**2 * (s + 7) ** 2 * (2 * n + 1)
    # The stated bound exceeds the function's range at this size, so hold it to the proof's.
    bound = 2 * math.sqrt(d) / K
    assert bound <= 6 * math.sqrt(d) * n ** (-(s + 1) / d)
    for cell in itertools.product(range(K), repeat=d):
        low = [Fraction(k, K) for k in cell]
        high = [Fraction(k + 1, K) - (delta if k < K - 1 else 0) for k in cell]
        value = network(low)
        assert value == network(high)
        assert 0 <= ridge(low) - value <= bound / 2
        assert abs(value - ridge(high)) <= bound
    for wild in ([-7] * d, [Fraction(1, K) - delta / 2] * d):
        assert abs(network(wild)) <= ridge([0]) + math.sqrt(d)


@pytest.mark.parametrize(("d", "s", "n"), [(1, 1, 5), (1, 2, 3), (1, 3, 2), (2, 1, 4), (3, 1, 3)])
def test_theorem_a2(d, s, n):
    g, K, delta = theorem_network(d, n, s)
    network = paper.remove_strips(g, delta)
    assert network.height == s
    assert network.n_parameters <= 10 ** (d + 3) * d**2 * (s + 7) ** 2 * (n + 1)
    rng = random.Random(0)
    for _ in range(12):
        x = [
            Fraction(rng.randint(1, K), K) - delta * Fraction(rng.randint(0, 8), 8)
            for _ in range(d)
        ]
        assert abs(network(x) - ridge(x)) <= 2 * math.sqrt(d) / K + d * delta


def test_the_median_mends_a_real_failure_in_the_strips():
    g, K, delta = theorem_network(1, 5, 2)
    network = paper.remove_strips(g, delta)
    strip = [Fraction(75, K) - delta / (3 * 2**bits) for bits in range(0, 130, 8)]
    with_median, without = (max(abs(h(x) - ridge([x])) for x in strip) for h in (network, g))
    assert with_median <= Fraction(2, K) + delta < without


def test_cells_per_axis_is_the_integer_root():
    for d, n, s in itertools.product(range(1, 6), range(1, 70), range(1, 4)):
        K = paper.cells_per_axis(d, n, s)
        assert K**d <= n ** (s + 1) < (K + 1) ** d


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: paper.floor(0, 0.5), "n must be"),
        (lambda: paper.floor(2, 1), "between 0 and 1"),
        (lambda: paper.nested_floor(2, 2, 0.1), "between 0 and 1"),
        (lambda: paper.nested_floor(100, 10, 0.1), "Lower n"),
        (lambda: paper.nested_bit_sum(1, 60), "limit"),
        (lambda: paper.capped_floor(2, 1, 0.5, 5), "J must be"),
        (lambda: paper.piecewise_linear([1, 1], [0, 0]), "increase"),
        (lambda: paper.stored_bit_sum([[2]], 1, 1), "zeros and ones"),
        (lambda: paper.point_fit([0, 2], 1, 2, 1), "steps of at most"),
        (lambda: paper.point_fit([0] * 5, 1, 2, 1), "1 to"),
        (lambda: paper.grid_fit([0] * 3, 1, 2, 1, 0.01), "4 numbers"),
        (lambda: paper.grid_fit([0] * 4, 1, 2, 1, 0.25), "at most 1 /"),
    ],
)
def test_a_broken_hypothesis_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
