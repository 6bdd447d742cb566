"""Networks with rational weights, evaluated exactly, and the constructions of two papers."""

from sknest.exact import paper
from sknest.exact._builder import Builder, Expression, apply, relu, step, weighted_sum
from sknest.exact._network import Network, Neuron

__all__ = [
    "Builder",
    "Expression",
    "Network",
    "Neuron",
    "apply",
    "paper",
    "relu",
    "step",
    "weighted_sum",
]
