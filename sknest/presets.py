"""Ready sets of parameters for the trained estimators."""

from typing import Any

__all__ = ["fast", "function_fitting", "paper", "surrogate", "thorough"]


def fast(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of a small mixture, for searches and first looks at a table.

    Parameters
    ----------
    **overrides
        Parameters to change or add.

    Examples
    --------
    >>> from sknest import NestNetClassifier, presets
    >>> NestNetClassifier(**presets.fast(random_state=0))
    NestNetClassifier(effort='fast', random_state=0)
    """
    return {"effort": "fast"} | overrides


def thorough(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of a larger mixture, which has more recipes on more folds.

    It takes about seven times as long. Expect about 1% less error in a regression or from 10,000
    rows, and no gain for a classifier on a small table.

    Parameters
    ----------
    **overrides
        Parameters to change or add. ``n_jobs`` spreads the members over several cores.

    Examples
    --------
    >>> from sknest import NestNetRegressor, presets
    >>> NestNetRegressor(**presets.thorough(n_jobs=4))
    NestNetRegressor(effort='thorough', n_jobs=4)
    """
    return {"effort": "thorough"} | overrides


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
    params = {
        "effort": "plain",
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
    }
    return _overridden(params, overrides)


def function_fitting(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of a regressor that fits a noise-free function of a few inputs.

    Levenberg-Marquardt trains three layers of 12, each with a smooth activation of its own. For up
    to four inputs and one output, that is at most 490 trainable parameters. Give it a few thousand
    points: nothing regularises it, so it follows noise, and can stray between sparse points.

    An activation is a cubic spline with 35 trained coefficients, so the fitted function has a
    continuous slope, and has curvature. See :doc:`/modules` for its use in torch.

    Parameters
    ----------
    **overrides
        Parameters to change or add. A larger ``max_iter`` usually buys more digits.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import NestNetRegressor, presets
    >>> X = np.linspace(-3, 3, 300)[:, None]
    >>> model = NestNetRegressor(**presets.function_fitting(max_iter=30, random_state=0))
    >>> model.fit(X, np.sin(X[:, 0])).predict([[np.pi / 6]]).round(3).tolist()
    [0.5]
    """
    params = {
        "effort": "plain",
        "hidden_layer_sizes": (12, 12, 12),
        "height": 2,
        "activation_layer_sizes": (4096,),
        "activation_init": "grid",
        "activation_sharing": "layer",
        "feature_channels": 0,
        "solver": "lm",
        "max_iter": 150,
        "weight_decay": 0.0,
        "early_stopping": False,
        "n_estimators": 1,
        "scaling": "standard",
    }
    return _overridden(params, overrides)


def surrogate(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of a regressor that stands in for a costly function, with error bars.

    It suits tens to thousands of points in up to a few dozen inputs, with or without noise. Nine
    small, unlike NestNets are each regularised by their evidence. They vote with a Gaussian
    process, and the best have the most say. See :doc:`/surrogates`.

    Parameters
    ----------
    **overrides
        Parameters to change or add. ``effort="fast"`` takes about a third of the time. For a
        deterministic simulator, give ``noise=0``.

    Examples
    --------
    >>> import numpy as np
    >>> from sknest import NestNetRegressor, presets
    >>> X = np.linspace(-3, 3, 20)[:, None]
    >>> model = NestNetRegressor(**presets.surrogate(effort="fast", random_state=0))
    >>> mean, std = model.fit(X, np.sin(X[:, 0])).predict([[np.pi / 6], [6]], return_std=True)
    >>> print(mean[0].round(3), std[1] > 100 * std[0])
    0.5 True
    """
    return {"solver": "evidence", "scaling": "standard"} | overrides


def _overridden(params: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """At height 1, the preset's own choices for the activations would only raise warnings."""
    if overrides.get("height") == 1:
        params = {k: v for k, v in params.items() if not k.startswith("activation_")}
    return params | overrides
