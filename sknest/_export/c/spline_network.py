"""A `CertifiedApproximator` in C. The order of its operations is the one that its proof counts."""

import textwrap

import numpy as np

from sknest._approximators.certified.estimator import CertifiedApproximator
from sknest._approximators.certified.scaled import ScaledNetwork
from sknest._approximators.certified.spline import REACH
from sknest._export.c.box import write_box_program
from sknest._export.c.file import CFile
from sknest._export.c.text import LINE_WIDTH
from sknest._export.certified import describe_certified
from sknest._export.tracing import FloatType

# It repeats `spline.locate` and `spline.evaluate`.
_SPLINE = f"""
/* A uniform cubic B-spline on [-{REACH:g}, {REACH:g}], which goes on as a straight line. */
static inline REAL NAME_spline(REAL z, const REAL *coefficients, int n_spans)
{{
    const REAL sixth = (REAL)1 / 6;
    const REAL end = (REAL)n_spans;
    const REAL position = z * (end / {2 * REACH:g}) + end / 2;
    const REAL raised = position > 0 ? position : 0;
    const REAL clipped = raised < end ? raised : end;
    const int span = (int)clipped < n_spans ? (int)clipped : n_spans - 1;
    const REAL u = clipped - (REAL)span;

    const REAL *c = coefficients + span;
    const REAL step_0 = c[1] - c[0], step_1 = c[2] - c[1], step_2 = c[3] - c[2];
    const REAL bend_0 = step_1 - step_0, bend_1 = step_2 - step_1;
    const REAL linear = (step_0 + step_1) / 2;
    const REAL cubic = (bend_1 - bend_0) * sixth;
    const REAL inner = bend_0 / 2 + u * cubic;
    const REAL rise = bend_0 * sixth + u * (linear + u * inner);
    const REAL slope = linear + u * (2 * inner + u * cubic);
    return c[1] + (rise + (position - clipped) * slope);
}}
"""


def write_certified_program(model: CertifiedApproximator, name: str, float_type: FloatType) -> str:
    description = describe_certified(model, float_type)
    networks = [output.scaled for output in model._decoder.outputs]
    file = CFile(name, float_type)
    if any(each.network.layers for each in networks):
        file.functions.append(file.substitute(_SPLINE))
    for output, network in enumerate(networks):
        file.functions.append(_write_network(file, f"output_{output}", network))

    calls = [f"out[{output}] = {name}_output_{output}(x);" for output in range(len(networks))]
    signature = file.substitute("static void NAME_evaluate(const REAL *x, REAL *out)")
    file.functions.append(_function(signature, calls))
    work_size = max(each.network.weight.size for each in networks)
    return write_box_program(file, description, work_size, needs_libm=False)


def _write_network(file: CFile, stem: str, scaled: ScaledNetwork) -> str:
    """Add one output's constants to the file, and return its function."""
    scaling, network = scaled
    real = file.real
    signature = f"static {real} {file.name}_{stem}(const {real} *x)"
    if network.n_inputs == 0:
        return _function(signature, ["(void)x;", f"return {file.literals(network.bias)[0]};"])

    centre = file.named_constant(f"{stem}_centre", scaling.centre)
    scale = file.named_constant(f"{stem}_scale", scaling.scale)
    lines = [
        f"{real} v[{network.weight.size}]; /* The scaled inputs, and then the neurons. */",
        f"const {real} *w; /* The weights of one sum, and then its bias. */",
        "",
    ]
    for j, column in enumerate(scaling.columns.tolist()):
        lines.append(f"v[{j}] = (x[{column}] - {centre}[{j}]) * {scale}[{j}];")

    for number, layer in enumerate(network.layers, start=1):
        n_earlier = layer.weight.shape[1]
        rows = file.named_constant(f"{stem}_layer_{number}", np.hstack([layer.weight, layer.bias]))
        spline = file.named_constant(f"{stem}_spline_{number}", layer.coefficients)
        lines += [
            f"for (int i = 0; i < {layer.width}; i++) {{",
            f"    w = {rows} + {n_earlier + 1} * i;",
            f"    const {real} z = {_weighted_sum(n_earlier)};",
            f"    v[{n_earlier} + i] = {file.name}_spline(z, {spline}, {layer.n_spans});",
            "}",
        ]
    last = file.named_constant(f"{stem}_last", np.hstack([network.weight, network.bias]))
    lines += [f"w = {last};", f"return {_weighted_sum(network.weight.size)};"]
    return _function(signature, lines)


def _weighted_sum(n_values: int) -> str:
    return f"{_pairwise_sum([f'w[{j}]*v[{j}]' for j in range(n_values)])} + w[{n_values}]"


def _pairwise_sum(terms: list[str]) -> str:
    if len(terms) == 1:
        return terms[0]
    half = (len(terms) + 1) // 2
    return f"({_pairwise_sum(terms[:half])} + {_pairwise_sum(terms[half:])})"


def _function(signature: str, lines: list[str]) -> str:
    wrapped = [
        textwrap.fill(
            line,
            LINE_WIDTH,
            initial_indent=" " * 4,
            subsequent_indent=" " * 12,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for line in lines
    ]
    return "\n".join([signature, "{", *wrapped, "}"])
