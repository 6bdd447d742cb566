"""Ready sets of parameters for the trained estimators."""

from typing import Any

__all__ = ["fast", "function_fitting", "paper", "surrogate", "thorough"]


def fast(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of a small ensemble, for searches and for a first look at a table.

    Parameters
    ----------
    **overrides : dict
        Estimator parameters to change or add.

    Returns
    -------
    params : dict
        Keyword arguments for :class:`~sknest.NestNetClassifier` or
        :class:`~sknest.NestNetRegressor`.

    See Also
    --------
    thorough : A larger ensemble than the default.

    Examples
    --------
    >>> from sknest import NestNetClassifier, presets
    >>> NestNetClassifier(**presets.fast(random_state=0))
    NestNetClassifier(effort='fast', random_state=0)
    """
    return {"effort": "fast"} | overrides


def thorough(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of a large ensemble, with more recipes and more members of each.

    It takes several times as long as the default, both to fit and to predict. The gain in accuracy
    is small, and is likeliest for regression and for large tables.

    Parameters
    ----------
    **overrides : dict
        Estimator parameters to change or add.

    Returns
    -------
    params : dict
        Keyword arguments for :class:`~sknest.NestNetClassifier` or
        :class:`~sknest.NestNetRegressor`.

    See Also
    --------
    fast : A smaller ensemble than the default.

    Examples
    --------
    >>> from sknest import NestNetRegressor, presets
    >>> NestNetRegressor(**presets.thorough(n_jobs=4))
    NestNetRegressor(effort='thorough', n_jobs=4)
    """
    return {"effort": "thorough"} | overrides


def paper(**overrides: Any) -> dict[str, Any]:
    """Return the parameters of the spiral experiment in Section 3.1 of the NestNet paper.

    They follow [1]_, except that the logits do not get the batch normalisation of its Figure 5.

    Parameters
    ----------
    **overrides : dict
        Estimator parameters to change or add. ``height=1`` gives the paper's standard network.

    Returns
    -------
    params : dict
        Keyword arguments for :class:`~sknest.NestNetClassifier` or
        :class:`~sknest.NestNetRegressor`.

    See Also
    --------
    sknest.datasets.make_spiral : The data of that experiment.

    References
    ----------
    .. [1] Z. Shen, H. Yang and S. Zhang, "Neural Network Architecture Beyond Width and Depth",
       NeurIPS 2022. https://arxiv.org/abs/2205.09459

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

    The model is one network with three layers of 12 units, trained by Levenberg-Marquardt. For up
    to four inputs and one output, it has at most 490 parameters. Give it a few thousand points. It
    has no regularisation, so it fits any noise, and can be inaccurate between sparse points.

    Each layer's activation is a cubic spline with 35 trained coefficients, so the fitted function
    has a continuous gradient, and second derivatives that are not zero.

    Parameters
    ----------
    **overrides : dict
        Estimator parameters to change or add. A larger ``max_iter`` usually lowers the error.

    Returns
    -------
    params : dict
        Keyword arguments for :class:`~sknest.NestNetRegressor`.

    See Also
    --------
    surrogate : For fewer points, noisy values or error bars.
    sknest.CertifiedApproximator : Fit a function to a proved error.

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
    """Return the parameters of a surrogate model: a regressor with error bars, for few points.

    It suits tens to thousands of points in up to a few dozen inputs, with or without noise. The
    model is a weighted average of a Gaussian process and nine small NestNets of different designs.
    Each network's regularisation is chosen by maximising the Bayesian evidence, and the parts with
    the lowest estimated error get the most weight.

    Parameters
    ----------
    **overrides : dict
        Estimator parameters to change or add. ``effort="fast"`` trains four networks. For a
        deterministic simulator, give ``noise=0``.

    Returns
    -------
    params : dict
        Keyword arguments for :class:`~sknest.NestNetRegressor`.

    See Also
    --------
    function_fitting : For thousands of noise-free points.
    sknest.NestNetRegressor.sample_y : Draw from a surrogate's posterior.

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
