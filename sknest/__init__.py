"""NestNets, networks whose activations are smaller networks, for scikit-learn."""

import importlib
from typing import TYPE_CHECKING, Any

from sknest._utils.loading import heavy_imports

if TYPE_CHECKING:
    from sknest import datasets, exact, nn, plot, presets
    from sknest._approximators.certified.estimator import CertifiedApproximator
    from sknest._approximators.constructive.estimator import ConstructiveApproximator
    from sknest._approximators.smooth.estimator import SmoothApproximator
    from sknest._curves.curves import approximation_curves
    from sknest._estimators.certify import certify
    from sknest._estimators.classifier import NestNetClassifier
    from sknest._estimators.distill import distill
    from sknest._estimators.regressor import NestNetRegressor
    from sknest._explain.explain import explain
    from sknest._export.c.to_c import to_c
    from sknest._export.onnx.to_onnx import to_onnx
    from sknest._io.save_load import load, save

__version__ = "0.3.0"

__all__ = [
    "CertifiedApproximator",
    "ConstructiveApproximator",
    "NestNetClassifier",
    "NestNetRegressor",
    "SmoothApproximator",
    "approximation_curves",
    "certify",
    "datasets",
    "distill",
    "exact",
    "explain",
    "load",
    "nn",
    "plot",
    "presets",
    "save",
    "to_c",
    "to_onnx",
]

# Names load on first use, so that the exact estimators never pay for importing torch.
_HOMES = {
    "CertifiedApproximator": "_approximators.certified.estimator",
    "ConstructiveApproximator": "_approximators.constructive.estimator",
    "NestNetClassifier": "_estimators.classifier",
    "NestNetRegressor": "_estimators.regressor",
    "SmoothApproximator": "_approximators.smooth.estimator",
    "approximation_curves": "_curves.curves",
    "certify": "_estimators.certify",
    "distill": "_estimators.distill",
    "explain": "_explain.explain",
    "load": "_io.save_load",
    "save": "_io.save_load",
    "to_c": "_export.c.to_c",
    "to_onnx": "_export.onnx.to_onnx",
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
