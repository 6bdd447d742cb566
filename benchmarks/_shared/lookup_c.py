"""A multilinear table and a tensor Chebyshev series as C functions in float32, for timing."""

from pathlib import Path

import numpy as np

# The assembler reads the numbers from a file, as gcc is slow to parse millions of them.
_HEAD = """
__asm__(".section .rodata\\n.balign 64\\nvalues: .incbin \\"{data}\\"\\n.text");
extern const float values[] __attribute__((visibility("hidden")));

static inline float unit(float x, float low, float scale)
{{
    const float position = (x - low) * scale;
    const float raised = position > 0 ? position : 0;
    return raised < 1 ? raised : 1;
}}

static inline float mix(float first, float second, float share)
{{
    return first + share * (second - first);
}}

void predict(const float *x, float *out)
{{
"""


def _write(path: Path, values: np.ndarray, bounds: list, lines: list[str]) -> None:
    data = path.with_suffix(".bin")
    values.astype(np.float32).tofile(data)
    positions = [
        f"const float u{j} = unit(x[{j}], {float(low)!r}f, {1 / (high - low)!r}f);"
        for j, (low, high) in enumerate(bounds)
    ]
    path.write_text(_HEAD.format(data=data) + "\n".join([*positions, *lines, "}\n"]))


def write_table(path: Path, table: np.ndarray, bounds: list) -> None:
    strides = [int(np.prod(table.shape[j + 1 :])) for j in range(table.ndim)]
    lines = ["const float *corner = values;"]
    for j, (count, stride) in enumerate(zip(table.shape, strides, strict=True)):
        lines += [
            f"const float p{j} = u{j} * {count - 1};",
            f"const int i{j} = (int)p{j} < {count - 2} ? (int)p{j} : {count - 2};",
            f"corner += i{j} * {stride};",
        ]

    def mixed(axis: int, offset: int) -> str:
        if axis == table.ndim:
            return f"corner[{offset}]"
        first, second = mixed(axis + 1, offset), mixed(axis + 1, offset + strides[axis])
        return f"mix({first}, {second}, p{axis} - i{axis})"

    _write(path, table, bounds, [*lines, f"out[0] = {mixed(0, 0)};"])


def write_series(path: Path, coefficients: np.ndarray, bounds: list) -> None:
    lines = ["const float *next = values;"]
    for j, count in enumerate(coefficients.shape):
        lines += [
            f"float t{j}[{count}];",
            f"t{j}[0] = 1, t{j}[1] = 2 * u{j} - 1;",
            f"for (int k = 2; k < {count}; k++)",
            f"    t{j}[k] = 2 * t{j}[1] * t{j}[k - 1] - t{j}[k - 2];",
        ]
    for j, count in enumerate(coefficients.shape):
        lines += [f"float sum{j} = 0;", f"for (int k{j} = 0; k{j} < {count}; k{j}++) {{"]
    term = "*next++"
    for j in reversed(range(coefficients.ndim)):
        lines += [f"sum{j} += t{j}[k{j}] * {term};", "}"]
        term = f"sum{j}"
    _write(path, coefficients, bounds, [*lines, "out[0] = sum0;"])
