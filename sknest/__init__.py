"""NestNets, networks whose activations are smaller networks, for scikit-learn."""

import importlib
from typing import TYPE_CHECKING, Any

from sknest._loading import heavy_imports

if TYPE_CHECKING:
    from sknest import datasets, exact, nn, plot, presets
    from sknest._estimators.certificate import certify
    from sknest._estimators.classifier import NestNetClassifier
    from sknest._estimators.constructive import ConstructiveApproximator
    from sknest._estimators.curves import approximation_curves
    from sknest._estimators.explanation import explain
    from sknest._estimators.files import load, save, to_onnx
    from sknest._estimators.regressor import NestNetRegressor
    from sknest._estimators.smooth import SmoothApproximator

__version__ = "0.3.0.dev0"

__all__ = [
    "ConstructiveApproximator",
    "NestNetClassifier",
    "NestNetRegressor",
    "SmoothApproximator",
    "approximation_curves",
    "certify",
    "datasets",
    "exact",
    "explain",
    "load",
    "nn",
    "plot",
    "presets",
    "save",
    "to_onnx",
]

# Names load on first use, so that the exact estimators never pay for importing torch.
_HOMES = {
    "ConstructiveApproximator": "_estimators.constructive",
    "NestNetClassifier": "_estimators.classifier",
    "NestNetRegressor": "_estimators.regressor",
    "SmoothApproximator": "_estimators.smooth",
    "approximation_curves": "_estimators.curves",
    "certify": "_estimators.certificate",
    "explain": "_estimators.explanation",
    "load": "_estimators.files",
    "save": "_estimators.files",
    "to_onnx": "_estimators.files",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'sknest' has no attribute {name!r}")
    with heavy_imports():
        module = importlib.import_module(f"sknest.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
