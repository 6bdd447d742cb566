"""Compile a model as C, and time its function on one row at a time."""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sknest
from sknest._export.c.levels import categorical_inputs

# It is compiled apart from the model, so that no call can be optimised away.
_TIMER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void predict(const REAL *x, REAL *out);

int main(int argc, char **argv)
{
    const long n_rows = atol(argv[1]), n_columns = atol(argv[2]);
    REAL *rows = malloc(n_rows * n_columns * sizeof *rows);
    REAL *out = malloc(atol(argv[3]) * sizeof *out);
    double best = 1e300;
    if (argc != 4 || fread(rows, n_columns * sizeof *rows, n_rows, stdin) != (size_t)n_rows)
        return 1;
    for (int round = 0; round < 7; round++) {
        const clock_t start = clock();
        double n_calls = 0, seconds;
        do {
            for (long row = 0; row < n_rows; row++)
                predict(rows + row * n_columns, out);
            n_calls += n_rows;
            seconds = (double)(clock() - start) / CLOCKS_PER_SEC;
        } while (seconds < 0.02);
        best = seconds / n_calls < best ? seconds / n_calls : best;
    }
    printf("%g\n", best);
    return 0;
}
"""


def c_inputs(model: Any, X: Any) -> np.ndarray:
    """Return the rows of X as the C function takes them, with codes in place of strings."""
    table = model._fitted_table(X)
    encoder = model._current_ensemble().encoder
    categorical = categorical_inputs(encoder, model._column_names())
    rows = np.zeros(table.shape)
    for group in encoder.in_use:
        rows[:, group.positions] = group.read(table, slice(None))
    for j, column in categorical.items():
        rows[:, j] = [column.value(int(code)) for code in rows[:, j]]
    return rows


def time_c_row(
    model: Any, X: Any, *, flags: Sequence[str] = ("-O2",), dtype: str = "float32"
) -> float:
    """Return the seconds of CPU time that one call takes, on average over the rows of X.

    X should have some thousand rows, or the processor learns their branches. The codes of the
    levels are found beforehand. It needs gcc.
    """
    rows = c_inputs(model, X).astype(dtype)
    n_outputs = model._current_ensemble().targets.n_outputs
    return time_c_function(partial(sknest.to_c, model, dtype=dtype), rows, n_outputs, flags)


def time_c_function(
    write: Callable[[Path], Any], rows: np.ndarray, n_outputs: int, flags: Sequence[str] = ("-O2",)
) -> float:
    """Time the function ``predict`` of the file that `write` makes, in the type of the rows."""
    real = "float" if rows.dtype == np.float32 else "double"
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "model.c"))
        Path(folder, "timer.c").write_text(_TIMER.replace("REAL", real))
        build = ["gcc", *flags, "model.c", "timer.c", "-o", "timer", "-lm"]
        subprocess.run(build, cwd=folder, check=True)
        command = [str(Path(folder, "timer")), *map(str, rows.shape), str(n_outputs)]
        return float(subprocess.check_output(command, input=rows.tobytes()))
