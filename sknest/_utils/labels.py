"""Recognise the labels that pandas makes up for a table that was given none."""

from collections.abc import Sequence


def are_positions(labels: Sequence[str]) -> bool:
    """Tell whether the labels, as text, count from 0."""
    return list(labels) == [str(position) for position in range(len(labels))]
