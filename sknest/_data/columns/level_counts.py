"""Count the levels of a column, with the spellings of one level taken together.

Spellings that look alike are always one level. Those that differ in letter case or in type, such
as "us" and "US", are one level unless their targets show that they differ.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from sknest._data.columns.base import ColumnContext
from sknest._data.columns.levels import Level, as_level, has_whole_numbers_only, meaning, tidied

_SIGNIFICANCE = 1e-3
_FEWEST_ROWS = 3  # Of each of two spellings, for them to be compared.
_FEWEST_PAIRS = 4  # Of spellings, for them to speak for the whole column.
_MOST_OUTCOMES = 10


class LevelCounts(NamedTuple):
    counts: Counter[Level]  # A level goes by its commonest spelling.
    levels: dict[Level, Level]  # The level of each other spelling.
    told_apart: set[Level]  # The levels that only their targets keep from being one.


def count_levels(context: ColumnContext, j: int, is_first_call: bool = True) -> LevelCounts:
    cells = context.table.cells(j, context.rows)
    counts: Counter[Level] = Counter()
    for cell, count in context.table.count(j, cells).items():
        counts[as_level(cell)] += count

    lookalikes = _commonest_spellings(counts, tidied)
    _merge(counts, lookalikes)

    key = partial(meaning, whole_numbers=has_whole_numbers_only(counts))
    variants = _commonest_spellings(counts, key)
    told_apart: set[Level] = set()
    if is_first_call and len(counts.keys() - variants.keys() - {None}) == 1:
        # Letter case is all that the column has to say, as in the genotypes "aa", "Aa" and "AA".
        variants = {variant: main for variant, main in variants.items() if None in (variant, main)}
    if variants:
        row_levels = [lookalikes.get(level, level) for level in map(as_level, cells)]
        differing = _differing(variants, row_levels, context)
        told_apart = differing | {variants[variant] for variant in differing}
        variants = {variant: main for variant, main in variants.items() if variant not in differing}
        _merge(counts, variants)

    lookalikes = {spelling: variants.get(main, main) for spelling, main in lookalikes.items()}
    return LevelCounts(counts, lookalikes | variants, told_apart)


def _commonest_spellings(
    counts: Counter[Level], key: Callable[[Level], Hashable]
) -> dict[Level, Level]:
    """Map each spelling to the commonest one that has the same key, unless that is itself."""
    keys = list(map(key, counts))
    n_spellings = Counter(keys)
    groups = defaultdict(list)
    for spelling, its_key in zip(counts, keys, strict=True):
        if n_spellings[its_key] > 1:
            groups[its_key].append(spelling)
    found: dict[Level, Level] = {}
    for group in groups.values():
        main, *others = sorted(group, key=lambda s: (-counts[s], len(repr(s)), repr(s)))
        found |= dict.fromkeys(others, main)
    return found


def _merge(counts: Counter[Level], mains: dict[Level, Level]) -> None:
    for spelling, main in mains.items():
        counts[main] += counts.pop(spelling)


def _differing(
    variants: dict[Level, Level], row_levels: list[Level], context: ColumnContext
) -> set[Level]:
    """Return the variants whose targets differ from those of their main spelling, by a G-test."""
    spellings = list(dict.fromkeys([*variants, *variants.values()]))
    numbers = {spelling: number for number, spelling in enumerate(spellings)}
    main_of = np.array([numbers[variants.get(spelling, spelling)] for spelling in spellings])
    row_spellings = np.array([numbers.get(level, -1) for level in row_levels])
    rows = np.flatnonzero(row_spellings >= 0)
    row_spellings = row_spellings[rows]

    outcomes = _outcomes(context.y[rows], context.classifies, main_of[row_spellings])
    sizes = np.bincount(row_spellings)[:, None]
    hits = np.column_stack([np.bincount(row_spellings, outcome) for outcome in outcomes])
    own, main = np.arange(len(variants)), main_of[: len(variants)]
    apart = _log_likelihood(hits[own], sizes[own]) + _log_likelihood(hits[main], sizes[main])
    together = _log_likelihood(hits[own] + hits[main], sizes[own] + sizes[main])
    statistics = 2 * (apart - together)

    is_comparable = np.minimum(sizes[own], sizes[main])[:, 0] >= _FEWEST_ROWS
    if _differ_throughout(statistics[is_comparable]):
        return set(variants)
    differs = statistics.max(axis=1) > special.chdtri(1, _SIGNIFICANCE / len(outcomes))
    return {spellings[number] for number in np.flatnonzero(differs & is_comparable)}


def _outcomes(y: np.ndarray, classifies: bool, groups: np.ndarray) -> list[np.ndarray]:
    """Turn targets into yes or no: for each common class, or for being high within one's group."""
    if classifies and y.ndim == 1:
        _, classes, sizes = np.unique(y, return_inverse=True, return_counts=True)
        commonest = np.argsort(-sizes, kind="stable")[: 1 if len(sizes) == 2 else _MOST_OUTCOMES]
        return [classes == each for each in commonest]
    outcomes = []
    for target in y.reshape(len(y), -1).T[:_MOST_OUTCOMES]:
        ranks = np.searchsorted(np.sort(target), target)
        mean_ranks = np.bincount(groups, ranks) / np.maximum(np.bincount(groups), 1)
        outcomes.append(ranks > mean_ranks[groups])
    return outcomes


def _log_likelihood(hits: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return special.xlogy(hits, hits / sizes) + special.xlogy(sizes - hits, 1 - hits / sizes)


def _differ_throughout(statistics: np.ndarray) -> bool:
    """Tell whether many small differences add up, as in codes where "aB" is never "Ab".

    By chance a statistic averages 1, or up to 1.5 on a few rows. It is capped, so that one pair
    such as "us" and "US" does not speak for the others.
    """
    if len(statistics) < _FEWEST_PAIRS:
        return False
    return statistics.clip(max=6).mean(axis=0).max() > 1.5 + 6 / np.sqrt(len(statistics))
