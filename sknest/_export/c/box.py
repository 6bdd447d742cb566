"""The C file of any approximator on a box: its head, and the public function, which clips."""

import sknest
from sknest._export.box.description import BoxDescription
from sknest._export.c.file import CFile
from sknest._export.c.header import declarations, signature
from sknest._export.c.stack import checked_stack_bytes
from sknest._export.c.text import comment, escaped

_INCLUDES = """\
#include <math.h>

#if (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__) || defined(__FAST_MATH__) \\
    || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__)
#error "The error bounds need IEEE arithmetic. Compile without -ffast-math and its parts."
#endif

/* clang does not report those parts, but it can turn them off. */
#if defined(__clang__) && __clang_major__ >= 12
#pragma float_control(precise, on, push)
#endif"""

_END = """\
#if defined(__clang__) && __clang_major__ >= 12
#pragma float_control(pop)
#endif"""

_BODY = """
{{
    REAL point[{n_features}];
    for (long j = 0; j < {n_features}; j++) {{
        if (isnan(x[j])) {{
            for (long output = 0; output < {n_outputs}; output++)
                out[output] = NAN;
            return;
        }}
        point[j] = x[j];
        if (point[j] < NAME_box_low[j])
            point[j] = NAME_box_low[j];
        if (point[j] > NAME_box_high[j])
            point[j] = NAME_box_high[j];
    }}
    NAME_evaluate(point, out);
}}
"""


def write_box_program(
    file: CFile, description: BoxDescription, work_size: int, needs_libm: bool
) -> str:
    """Return the whole source, given a file that computes the approximator inside its box.

    The file must define ``static void NAME_evaluate(const REAL *x, REAL *out)``, whose local arrays
    hold `work_size` numbers. It is called with a point within the limits, and never with NaN.
    """
    stack_bytes = checked_stack_bytes(file, description.n_features + work_size)
    low, high = description.limits.T
    file.named_constant("box_low", low)
    file.named_constant("box_high", high)
    body = _BODY.format(n_features=description.n_features, n_outputs=description.n_outputs)
    file.functions.append(f"{signature(file)}\n{file.substitute(body)}")

    head = _head_comment(file, description, stack_bytes, needs_libm)
    prototype = declarations([f"{signature(file)};"])
    return "\n\n".join([head, _INCLUDES, prototype, *file.definitions(), _END]) + "\n"


def _head_comment(
    file: CFile, description: BoxDescription, stack_bytes: int, needs_libm: bool
) -> str:
    linking = ", and link it with -lm" if needs_libm else ""
    return comment(
        [
            f"A {escaped(description.kind)}, written by sknest {sknest.__version__}. Compile it as "
            f"C99 or C++{linking}.",
            "",
            f"    {signature(file)};",
            "",
            f"predicts one point, from x[{description.n_features}] into "
            f"out[{description.n_outputs}]. It allocates nothing, keeps no state, and may be "
            f"called by many threads at once. It needs about {stack_bytes:,} bytes of stack.",
            "",
            *description.paragraphs("x[{}]", "out[{}]"),
        ]
    )
