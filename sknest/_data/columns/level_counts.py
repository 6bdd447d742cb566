"""Count the levels of a column, with the spellings of one level taken together.

Lookalikes, which differ in nothing that a reader would see, are always one level. Variants differ
in letter case or in type, as "us" and "US" do. They are one level unless their targets differ. A
level goes by its main spelling, which is the commonest.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from sknest._data.columns.base import ColumnContext
from sknest._data.columns.levels import Level, as_level, has_whole_numbers_only, meaning, tidied
from sknest._data.columns.outcomes import as_outcomes

_SIGNIFICANCE = 1e-3
_MIN_ROWS = 3  # Of each of two spellings, for them to be compared.
_MIN_PAIRS = 4  # Of spellings, for them to be evidence about the whole column.


class LevelCounts(NamedTuple):
    counts: Counter[Level]  # By main spelling.
    main_spellings: dict[Level, Level]  # The main spelling of each other spelling.
    told_apart: set[Level]  # The variants that are separate levels because their targets differ.


def count_levels(context: ColumnContext, j: int, is_first_call: bool = True) -> LevelCounts:
    """Count the training rows of each level in column ``j``."""
    cells = context.table.cells(j, context.rows)
    counts: Counter[Level] = Counter()
    for cell, count in context.table.count(j, cells).items():
        counts[as_level(cell)] += count

    lookalikes = _main_spellings(counts, key=tidied)
    _merge_counts(counts, lookalikes)

    whole_numbers = has_whole_numbers_only(counts)
    variants = _main_spellings(counts, key=partial(meaning, whole_numbers=whole_numbers))
    if is_first_call and len(counts.keys() - variants.keys() - {None}) == 1:
        # The levels differ in letter case alone, as the genotypes "aa", "Aa" and "AA" do. So only
        # the spellings of a gap are merged.
        variants = {variant: main for variant, main in variants.items() if None in (variant, main)}
    told_apart: set[Level] = set()
    if variants:
        row_levels = [lookalikes.get(level, level) for level in map(as_level, cells)]
        differing = _differing_variants(variants, row_levels, context)
        told_apart = differing | {variants[variant] for variant in differing}
        variants = {variant: main for variant, main in variants.items() if variant not in differing}
        _merge_counts(counts, variants)

    lookalikes = {spelling: variants.get(main, main) for spelling, main in lookalikes.items()}
    return LevelCounts(counts, lookalikes | variants, told_apart)


def _main_spellings(counts: Counter[Level], key: Callable[[Level], Hashable]) -> dict[Level, Level]:
    """Map each spelling to the commonest one that has the same key, unless that is itself."""
    keys = list(map(key, counts))
    n_spellings = Counter(keys)
    spellings_by_key = defaultdict(list)
    for spelling, its_key in zip(counts, keys, strict=True):
        if n_spellings[its_key] > 1:
            spellings_by_key[its_key].append(spelling)

    def commonest_then_shortest(spelling: Level) -> tuple[int, int, str]:
        return -counts[spelling], len(repr(spelling)), repr(spelling)

    main_spellings: dict[Level, Level] = {}
    for spellings in spellings_by_key.values():
        main, *others = sorted(spellings, key=commonest_then_shortest)
        main_spellings |= dict.fromkeys(others, main)
    return main_spellings


def _merge_counts(counts: Counter[Level], main_spellings: dict[Level, Level]) -> None:
    for spelling, main in main_spellings.items():
        counts[main] += counts.pop(spelling)


def _differing_variants(
    variants: dict[Level, Level], row_levels: list[Level], context: ColumnContext
) -> set[Level]:
    """Return the variants whose targets differ from those of their main spelling, by a G-test."""
    spellings = list(dict.fromkeys([*variants, *variants.values()]))  # The variants come first.
    ids = {spelling: index for index, spelling in enumerate(spellings)}
    main_ids = np.array([ids[variants.get(spelling, spelling)] for spelling in spellings])
    row_ids = np.array([ids.get(level, -1) for level in row_levels])
    rows = np.flatnonzero(row_ids >= 0)
    row_ids = row_ids[rows]

    # For each spelling, count the rows whose outcome is above the mean of all its level's rows.
    outcomes = as_outcomes(context.y[rows], context.classifies).T
    are_high = [_is_above_group_mean(outcome, main_ids[row_ids]) for outcome in outcomes]
    n_high = np.column_stack([np.bincount(row_ids, is_high) for is_high in are_high])
    n_rows = np.bincount(row_ids)[:, None]

    variant = np.arange(len(variants))
    main = main_ids[variant]
    apart = _log_likelihood(n_high[variant], n_rows[variant])
    apart += _log_likelihood(n_high[main], n_rows[main])
    together = _log_likelihood(n_high[variant] + n_high[main], n_rows[variant] + n_rows[main])
    statistics = 2 * (apart - together)  # Of shape (n_variants, n_outcomes).

    is_comparable = np.minimum(n_rows[variant], n_rows[main])[:, 0] >= _MIN_ROWS
    if _differ_throughout(statistics[is_comparable]):
        return set(variants)
    differs = statistics.max(axis=1) > special.chdtri(1, _SIGNIFICANCE / len(outcomes))
    return {spellings[index] for index in np.flatnonzero(differs & is_comparable)}


def _is_above_group_mean(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return values > means[groups]


def _log_likelihood(n_high: np.ndarray, n_rows: np.ndarray) -> np.ndarray:
    """Return the binomial log likelihood at the observed rate."""
    rate = n_high / n_rows
    return special.xlogy(n_high, rate) + special.xlogy(n_rows - n_high, 1 - rate)


def _differ_throughout(statistics: np.ndarray) -> bool:
    """Tell whether many small differences add up, as in codes where "aB" is never "Ab".

    By chance a statistic averages 1, or up to 1.5 on a few rows. It is capped, so that one pair
    such as "us" and "US" does not decide for the others.
    """
    if len(statistics) < _MIN_PAIRS:
        return False
    return statistics.clip(max=6).mean(axis=0).max() > 1.5 + 6 / np.sqrt(len(statistics))
