"""A `SmoothApproximator` in C: its tables, and loops that take the steps in `smooth.tables`."""

import numpy as np

from sknest._approximators.smooth.estimator import SmoothApproximator
from sknest._export.c.box import write_box_program
from sknest._export.c.file import CFile
from sknest._export.smooth.prepare import prepare_smooth
from sknest._export.smooth.tables import ChebyshevTables, SeriesTable
from sknest._export.tracing import FloatType

_FUNCTIONS = """
/* Returns the last piece whose first float is at most x. */
static long NAME_find_piece(REAL x)
{{
    long first = 0;
    long last = {n_pieces} - 1;
    while (first < last) {{
        long middle = (first + last + 1) / 2;
        if (x >= NAME_piece_start[middle])
            first = middle;
        else
            last = middle - 1;
    }}
    return first;
}}

/* Truncates x to the start of its cell, and maps the side that it lies on to [-1, 1]. */
static REAL NAME_truncate(REAL x, long side, REAL n_cells)
{{
    REAL cell = floor_F((x - NAME_side_low[side]) / NAME_side_width[side] * n_cells);
    if (cell < 0)
        cell = 0;
    if (cell > n_cells - 1)
        cell = n_cells - 1;
    return 2 * cell / n_cells - 1;
}}

/* Adds up n >= 1 values, and overwrites them. Pairwise summation keeps the rounding small. */
static REAL NAME_pairwise_sum(REAL *values, long n)
{{
    while (n > 1) {{
        long half = n / 2;
        n -= half;
        for (long i = 0; i < half; i++)
            values[i] += values[n + i];
    }}
    return values[0];
}}

/* Sums a Chebyshev series for each output. */
static void NAME_evaluate(const REAL *x, REAL *out)
{{
    const long n_features = {n_features};
    const long n_factors = {n_factors};
    const long piece = NAME_find_piece(x[0]);
    REAL basis[{basis_size}] = {{0}}; /* T_k of feature j is at k * n_features + j. */
    REAL terms[{max_terms}] = {{0}};

    for (long output = 0; output < {n_outputs}; output++) {{
        const long series = output * {n_pieces} + piece;
        const long first_term = NAME_first_term[series];
        const long n_terms = NAME_first_term[series + 1] - first_term;

        for (long j = 0; j < n_features; j++) {{
            const REAL t = NAME_truncate(x[j], piece * n_features + j, NAME_n_cells[series]);
            basis[j] = 1;
            basis[n_features + j] = t;
            for (long k = 2; k <= NAME_degree[series]; k++) {{
                const long at = k * n_features + j;
                basis[at] = 2 * t * basis[at - n_features] - basis[at - 2 * n_features];
            }}
        }}
        for (long i = 0; i < n_terms; i++) {{
            terms[i] = NAME_coefficient[first_term + i];
            for (long k = 0; k < n_factors; k++)
                terms[i] *= basis[NAME_factor[(first_term + i) * n_factors + k]];
        }}
        out[output] = NAME_pairwise_sum(terms, n_terms) + NAME_constant[series];
    }}
}}
"""


def write_smooth_program(model: SmoothApproximator, name: str, float_type: FloatType) -> str:
    """Return the source of the function ``name``."""
    tables, description = prepare_smooth(model, float_type)
    all_series = [series for pieces in tables.outputs for series in pieces]
    file = CFile(name, float_type)
    _write_pieces(file, tables)
    _write_series(file, all_series)

    # With room for degree 2 and two terms, a compiler sees no loop that could leave its array.
    basis_size = (max(2, *(series.degree for series in all_series)) + 1) * description.n_features
    max_terms = max(2, *(len(series.coefficients) for series in all_series))
    functions = _FUNCTIONS.format(
        n_features=description.n_features,
        n_outputs=description.n_outputs,
        n_pieces=len(tables.lows),
        n_factors=all_series[0].factors.shape[1],
        basis_size=basis_size,
        max_terms=max_terms,
    )
    file.functions.append(file.substitute(functions))
    return write_box_program(file, description, basis_size + max_terms, needs_libm=True)


def _write_pieces(file: CFile, tables: ChebyshevTables) -> None:
    file.named_constant("piece_start", np.concatenate([[-np.inf], tables.thresholds]))
    file.named_constant("side_low", tables.lows)
    file.named_constant("side_width", tables.widths)


def _write_series(file: CFile, all_series: list[SeriesTable]) -> None:
    """Write an entry for each series, and then the terms of them all, one series after another."""
    file.named_constant("n_cells", np.array([series.n_cells for series in all_series]))
    file.named_constant("degree", np.array([series.degree for series in all_series]))
    file.named_constant("constant", np.array([series.constant for series in all_series]))
    coefficients = [series.coefficients for series in all_series]
    file.named_constant("first_term", np.cumsum([0, *map(len, coefficients)]))
    file.named_constant("coefficient", np.concatenate(coefficients))
    file.named_constant("factor", np.concatenate([series.factors for series in all_series]))
