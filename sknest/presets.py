"""Ready sets of parameters for the trained estimators."""

from typing import Any

__all__ = ["paper"]


def paper(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of the NestNet paper's spiral experiment (its Section 3.1).

    The batch norm that the paper's Figure 5 puts on the logits is left out.

    Parameters
    ----------
    **overrides
        Parameters to change or add. ``height=1`` gives the paper's standard network.

    Examples
    --------
    >>> from sknest import NestNetClassifier, presets
    >>> from sknest.datasets import make_spiral
    >>> model = NestNetClassifier(**presets.paper(max_iter=1))
    >>> model.fit(*make_spiral(1000, random_state=0)).n_parameters_
    1372
    """
    return {
        "hidden_layer_sizes": (20, 20, 20, 20),
        "height": 2,
        "activation_layer_sizes": (3,),
        "activation_init": "paper",
        "activation_sharing": "network",
        "feature_channels": 0,
        "batch_norm": True,
        "dropout": 0.0,
        "solver": "radam",
        "max_iter": 500,
        "batch_size": 512,
        "learning_rate_init": 0.002,
        "learning_rate": "step",
        "activation_lr_factor": 0.2,
        "weight_decay": 0.0,
        "early_stopping": False,
        "n_estimators": 1,
        "scaling": "standard",
    } | overrides
