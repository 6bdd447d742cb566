"""Column labels that scikit-learn does not check, since it keeps only names that are strings."""

from typing import Any

import narwhals.stable.v2 as nw

from sknest.exact._bounds import are_positions


def column_labels(X: Any) -> list[str] | None:
    """Return the labels of a data frame as text, and None for any other table."""
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    return list(map(str, frame.columns)) if isinstance(frame, nw.DataFrame) else None


def check_labels(given: list[str], fitted: list[str]) -> None:
    """pandas numbers the columns from 0 when it has no labels, so those alone claim nothing."""
    unlabelled = are_positions(given) and set(given) != set(fitted)
    if given != fitted and not unlabelled:
        raise ValueError(
            f"The feature names should match those that were passed during fit, in the same order: "
            f"{', '.join(fitted):.200}. Got {', '.join(given):.200}. Select the columns as in "
            "training, or pass X.to_numpy() to match them by position."
        )
