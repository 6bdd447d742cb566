"""Bring a torch module that an earlier release pickled up to the present classes."""

from typing import Any


def upgrade_network(network: Any, module_list: type) -> None:
    """Release 0.1 kept a NestNet's activations in torch's own list, and not in ``module_list``.

    With that, ``torch.func.functional_call`` would leave its tensors in a shared activation.
    """
    import torch  # It is loaded, since a module is being unpickled.

    if type(network.activations) is torch.nn.ModuleList:
        network.activations = module_list(network.activations)
