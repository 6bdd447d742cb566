"""Why an object cannot be exported, in the same words for C and for ONNX."""

from typing import Any

from sknest._approximators.constructive.estimator import ConstructiveApproximator


def unsupported_model(model: Any, function: str, pipeline_advice: str) -> TypeError:
    """Return the error for a model of a kind that ``function`` does not take."""
    if isinstance(model, ConstructiveApproximator):
        return TypeError(
            f"{function} cannot export a ConstructiveApproximator: its network packs the values "
            "of many cells into each weight, which can take more digits than a float has, and its "
            "predict is only a lookup table. Fit a CertifiedApproximator or a SmoothApproximator, "
            "or use sknest.save."
        )
    return TypeError(
        f"{function} takes a NestNetClassifier, a NestNetRegressor, a CertifiedApproximator or a "
        f"SmoothApproximator, and then a path; got a {type(model).__name__}. Of a search, export "
        f"best_estimator_. {pipeline_advice}"
    )


def check_no_own_predict(model: Any, function: str) -> None:
    """Raise TypeError if the model is of a user's subclass that predicts in its own way."""
    for method in "predict", "predict_proba", "predict_log_proba":
        owner = next((cls for cls in type(model).__mro__ if method in vars(cls)), None)
        if owner is not None and owner.__module__.partition(".")[0] != "sknest":
            raise TypeError(
                f"{function} cannot translate the {method} that {type(model).__name__} defines for "
                "itself. Export a model of sknest's own class, and compute the difference in your "
                "own code."
            )
