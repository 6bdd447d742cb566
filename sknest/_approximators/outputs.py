"""One network with several outputs, from a network for each."""

from collections.abc import Sequence

from sknest.exact._builder import Builder, apply
from sknest.exact._checks import check_size
from sknest.exact._network import Network


def side_by_side(networks: Sequence[Network]) -> Network:
    """Run networks on the same inputs, and list their outputs in order."""
    if len(networks) == 1:
        return networks[0]
    builder = Builder(networks[0].n_inputs)
    return builder.build(*builder.inline(*(apply(each, *builder.inputs) for each in networks)))


def check_copies(network: Network, n_copies: int, advice: str) -> None:
    """Refuse to build this many networks of the size of one that is built."""
    n_weights = sum(len(neuron._terms) for neuron in network._stored_neurons())
    check_size(n_weights=n_copies * n_weights, n_bits=n_copies * network.n_bits, advice=advice)
