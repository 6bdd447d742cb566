"""Column labels that scikit-learn does not check, since it keeps only names that are strings."""

from typing import Any

import narwhals.stable.v2 as nw

from sknest._utils.labels import are_positions


def column_labels(X: Any) -> list[str] | None:
    """Return the labels of a data frame as text, and None for any other table."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return list(map(str, frame.columns)) if isinstance(frame, nw.DataFrame) else None


def check_labels(labels: list[str], fitted_labels: list[str]) -> None:
    """Raise ValueError unless a frame has the labels of training, or has none of its own."""
    if labels == fitted_labels:
        return
    # pandas numbers the columns from 0 when it has no labels. Such a frame is matched by position.
    if are_positions(labels) and set(labels) != set(fitted_labels):
        return
    raise ValueError(
        "The feature names should match those that were passed during fit, in the same order: "
        f"{', '.join(fitted_labels):.200}. Got {', '.join(labels):.200}. Select the columns as in "
        "training, or pass X.to_numpy() to match them by position."
    )
