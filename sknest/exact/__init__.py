"""Networks with rational weights, evaluated exactly, and the constructions of two papers.

`Network` is the data structure, and `Builder` wires one. The submodule `paper` follows the proof
of the NestNet theorem. The functions that return an `Approximation` are the results of Liang and
Srikant, *Why Deep Neural Networks for Function Approximation?*, whose numbering they cite.
"""

from sknest.exact import paper
from sknest.exact._builder import Builder, Expression, apply, relu, step, weighted_sum
from sknest.exact._network import Network, Neuron
from sknest.exact._smooth.approximation import Approximation, add, multiply
from sknest.exact._smooth.composition import compose
from sknest.exact._smooth.deep import chebyshev, digits, linear, linear_product, polynomial
from sknest.exact._smooth.regions import piecewise
from sknest.exact._smooth.shallow import shallow, size_lower_bound

__all__ = [
    "Approximation",
    "Builder",
    "Expression",
    "Network",
    "Neuron",
    "add",
    "apply",
    "chebyshev",
    "compose",
    "digits",
    "linear",
    "linear_product",
    "multiply",
    "paper",
    "piecewise",
    "polynomial",
    "relu",
    "shallow",
    "size_lower_bound",
    "step",
    "weighted_sum",
]
