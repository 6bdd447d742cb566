"""Random networks, and their exact values."""

from fractions import Fraction
from math import comb

import numpy as np

from sknest._approximators.certified.resize import LayerShape, grown, zero_network
from sknest._approximators.certified.scaled import InputScaling, ScaledNetwork

fractions = np.vectorize(Fraction, otypes=[object])


def random_network(rng, n_inputs, size=1.0):
    shapes = [LayerShape(*rng.integers(1, [6, 12])) for _ in range(rng.integers(1, 3))]
    network = grown(zero_network(n_inputs), shapes, rng)
    return network.with_parameters(size * rng.normal(size=network.n_parameters))


def random_scaled_network(seed):
    """Return a network that float32 holds, and its box. Some have sharp bends or large offsets."""
    rng = np.random.default_rng(seed)
    n_features = rng.integers(1, 4)
    widths = 10.0 ** rng.uniform(-3, 3, n_features)
    low = widths * rng.choice([-0.5, 0, 3, -100], n_features)
    box = np.column_stack([low, low + widths])
    is_used = np.arange(n_features) != 1
    network = random_network(rng, is_used.sum(), size=rng.choice([0.3, 1, 5]))
    return ScaledNetwork(InputScaling.of_box(box, is_used), network).rounded_to_float32(), box


def random_points(rng, box, n_points):
    positions = rng.uniform(-0.1, 1.1, (n_points, len(box)))
    return (box[:, 0] + positions * np.ptp(box, axis=1)).clip(*box.T)


def exact_spline(coefficients, z):
    """Sum the B-splines, each written as cubed ReLUs. Beyond the ends, follow the tangent."""
    n_spans = len(coefficients) - 3
    position = (z + 2) * n_spans / 4
    end = Fraction(min(max(position, 0), n_spans))
    total = 0
    for i, coefficient in enumerate(coefficients):
        for k in range(5):
            relu = max(end - (i - 3 + k), 0)
            total += coefficient * (-1) ** k * comb(4, k) * relu**2 * (relu + 3 * (position - end))
    return total / 6


def exact_output(scaled, point):
    scaling, network = scaled
    inputs = fractions(point[scaling.columns]) - fractions(scaling.centre[:, 0])
    values = list(inputs * fractions(scaling.scale[:, 0]))
    for layer in network.layers:
        arguments = fractions(layer.weight) @ values + fractions(layer.bias[:, 0])
        values += [exact_spline(fractions(layer.coefficients), z) for z in arguments]
    return (fractions(network.weight) @ values)[0] + Fraction(network.bias[0, 0])
