"""The surrogate and the Gaussian process that the benchmarks compare, and their scores."""

import warnings
from typing import Any

import numpy as np
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sknest import NestNetRegressor, presets


def surrogate(quick: bool, **params: Any) -> NestNetRegressor:
    small = {"n_estimators": 2, "max_iter": 5} if quick else {}
    return NestNetRegressor(**presets.surrogate(**{"random_state": 0} | small | params))


def fit_process(X: np.ndarray, y: np.ndarray) -> Any:
    """Keep the likelier of two starts: from one alone, it sometimes takes all of y for noise."""
    models = []
    for length, noise in (2.0, 1e-4), (1.0, 1e-2):
        signal = ConstantKernel(1, (1e-3, 1e7)) * RBF(np.full(X.shape[1], length), (1e-2, 1e4))
        kernel = signal + WhiteKernel(noise, (1e-12, 1))
        process = GaussianProcessRegressor(kernel, normalize_y=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            models.append(make_pipeline(StandardScaler(), process).fit(X, y))
    return max(models, key=lambda model: model[-1].log_marginal_likelihood_value_)


def mean_and_std(model: Any, X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Predicted variances smaller than 0")
        mean, std = model.predict(X, return_std=True)
    # Rounding can leave the process a variance of zero. Its least other one then stands in.
    return mean, std.clip(min=std[std > 0].min(initial=1.0))


def scores(model: Any, X: np.ndarray, truth: np.ndarray, observed: np.ndarray) -> dict[str, float]:
    """The error is from the function itself. The error bars answer for new values, with noise.

    All are on the scale of the function's deviation.
    """
    mean, std = mean_and_std(model, X)
    scale = np.sqrt(truth.var(axis=0).mean())
    log_density = stats.norm.logpdf(observed / scale, mean / scale, std / scale).mean()
    return {
        "rmse": float(f"{np.sqrt(np.mean((mean - truth) ** 2)) / scale:.4g}"),
        "coverage": round(np.mean(abs(mean - observed) <= 1.96 * std), 4),
        "log_density": float(f"{log_density:.4g}"),
    }
