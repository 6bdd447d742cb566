"""The fixed C functions that the generated code calls. `CFile.substitute` fills them in."""

_VECTOR_BYTES = 16  # The vectors that every 64-bit processor has.
BLOCK_BYTES = (128, 64, 32, 16)
"""A matrix is multiplied in blocks of outputs that stay in registers: up to eight vectors."""

_HELPERS = {
    "at_least": """
static inline REAL NAME_at_least(REAL z, REAL low)
{
    return z < low ? low : z;
}
""",
    "clip": """
/* NaN stays NaN. */
static inline REAL NAME_clip(REAL z, REAL low, REAL high)
{
    z = low > z ? low : z;
    return high < z ? high : z;
}
""",
    "clip_index": """
static inline long NAME_clip_index(long index, long low, long high)
{
    index = index < low ? low : index;
    return index > high ? high : index;
}
""",
    "to_index": """
/* Casting NaN or a huge number would be undefined. */
static inline long NAME_to_index(REAL z)
{
    return fabs_F(z) < 1e9_F ? (long)z : 0;
}
""",
    "known_code": """
/* Anything but a whole number from 1 to n_levels is an unknown level. */
static inline REAL NAME_known_code(REAL code, REAL n_levels)
{
    return code >= 1 && code <= n_levels && code == (REAL)(long)code ? code : 0;
}
""",
    "sign": """
static inline REAL NAME_sign(REAL z)
{
    return (REAL)((z > 0) - (z < 0));
}
""",
    "log1p": """
/* Scaling calls it for every number, and only an outlier gives it anything but 0. */
static inline REAL NAME_log1p(REAL z)
{
    return z == 0 ? 0 : log1p_F(z);
}
""",
    "modulo": """
/* Exact for a whole period and z below 2^53, and much faster than fmod. */
static inline REAL NAME_modulo(REAL z, REAL period)
{
    const REAL rest = z - floor_F(z / period) * period;
    return rest < 0 ? rest + period : rest;
}
""",
    "largest": """
static void NAME_largest(long n_rows, long length, const REAL *rows, REAL *out)
{
    for (long row = 0; row < n_rows; row++, rows += length) {
        REAL largest = rows[0];
        for (long i = 1; i < length; i++)
            largest = rows[i] > largest ? rows[i] : largest;
        out[row] = largest;
    }
}
""",
    "sum": """
static void NAME_sum(long n_rows, long length, const REAL *rows, REAL *out)
{
    for (long row = 0; row < n_rows; row++, rows += length) {
        REAL sum = 0;
        for (long i = 0; i < length; i++)
            sum += rows[i];
        out[row] = sum;
    }
}
""",
    "sort": """
/* Insertion sort, since the rows are short and nearly in order. */
static void NAME_sort(long n_rows, long length, REAL *rows)
{
    for (long row = 0; row < n_rows; row++, rows += length) {
        for (long i = 1; i < length; i++) {
            const REAL value = rows[i];
            long place = i;
            for (; place > 0 && rows[place - 1] > value; place--)
                rows[place] = rows[place - 1];
            rows[place] = value;
        }
    }
}
""",
    "interpolate": """
/* Evaluates n_channels piecewise linear functions of each input. The knots of the inputs lie end
 * to end, and each knot has a height for each channel. Beyond its knots, a function is flat. */
static inline void NAME_interpolate(long n_inputs, long n_channels, const long *n_knots,
    const REAL *knots, const REAL *heights, const REAL *in, REAL *out)
{
    for (long i = 0; i < n_inputs; i++) {
        const long n = n_knots[i];
        const REAL z = NAME_clip(in[i], knots[0], knots[n - 1]);
        const long k = NAME_last_up_to(knots, n - 1, z);
        const REAL share = (z - knots[k]) / (knots[k + 1] - knots[k]);
        const REAL *left = heights + k * n_channels;
        for (long c = 0; c < n_channels; c++)
            *out++ = left[c] + share * (left[n_channels + c] - left[c]);
        knots += n;
        heights += n * n_channels;
    }
}
""",
    "activate": """
/* Applies a piecewise linear function to each input. A piece has a start, a slope and an
 * intercept. The stride is n_pieces if each input has its own function, and 0 if they share one. */
static void NAME_activate(long n_inputs, long n_pieces, long stride, const REAL *starts,
    const REAL *slopes, const REAL *intercepts, const REAL *in, REAL *out)
{
    for (long i = 0; i < n_inputs; i++) {
        const long piece = i * stride + NAME_last_up_to(starts + i * stride, n_pieces, in[i]);
        out[i] = slopes[piece] * in[i] + intercepts[piece];
    }
}
""",
}

_SEARCH = """
/* The index of the last of n sorted values with value RELATION z, or 0. It needs no branch on z. */
static inline long NAME_last_SIDE(const REAL *values, long n, REAL z)
{
    long index = 0;
    while (n > 1) {
        const long half = n >> 1;
        index = values[index + half] RELATION z ? index + half : index;
        n -= half;
    }
    return index;
}
"""

_COUNT = """
/* How many of n sorted values have value RELATION z. */
static inline long NAME_count_SIDE(const REAL *values, long n, REAL z)
{
    const long index = NAME_last_SIDE(values, n, z);
    return index + (values[index] RELATION z);
}
"""

# Without the pragma, gcc keeps the sums in memory at -O2, and vectorises the wrong loop at -O3.
# Either is three to five times slower.
_MULTIPLY = """
/* Multiplies by a matrix. A block holds the weights of SIZE outputs, input by input. */
static void NAME_multiply_SIZE(long n_blocks, long n_inputs, const REAL *weights, const REAL *in,
    REAL *out)
{
    for (long block = 0; block < n_blocks; block++, out += SIZE) {
        REAL sums[SIZE] = {0};
        for (long i = 0; i < n_inputs; i++, weights += SIZE) {
#if defined(__GNUC__) && __GNUC__ >= 8
#pragma GCC unroll N_VECTORS
#endif
            for (int j = 0; j < SIZE; j++)
                sums[j] += weights[j] * in[i];
        }
        for (int j = 0; j < SIZE; j++)
            out[j] = sums[j];
    }
}
"""

_DOT = """
/* Multiplies by a matrix of few rows. Each has SIZE partial sums, which fill a vector. */
static void NAME_dot(long n_rows, long n_inputs, const REAL *weights, const REAL *in, REAL *out)
{
    const long n_blocks = n_inputs / SIZE;
    for (long row = 0; row < n_rows; row++, weights += n_inputs) {
        REAL sums[SIZE] = {0};
        REAL sum = 0;
        for (long block = 0; block < n_blocks; block++) {
#if defined(__GNUC__) && __GNUC__ >= 8
#pragma GCC unroll N_VECTORS
#endif
            for (int j = 0; j < SIZE; j++)
                sums[j] += weights[block * SIZE + j] * in[block * SIZE + j];
        }
        for (long i = n_blocks * SIZE; i < n_inputs; i++)
            sum += weights[i] * in[i];
        for (int j = 0; j < SIZE; j++)
            sum += sums[j];
        out[row] = sum;
    }
}
"""


def helper_templates(real_bytes: int) -> dict[str, str]:
    """Return each helper by its name, for floats of this size."""

    def with_size(template: str, n_bytes: int) -> str:
        template = template.replace("N_VECTORS", str(n_bytes // _VECTOR_BYTES))
        return template.replace("SIZE", str(n_bytes // real_bytes))

    templates = _HELPERS | {"dot": with_size(_DOT, _VECTOR_BYTES)}
    for n_bytes in BLOCK_BYTES:
        templates[f"multiply_{n_bytes // real_bytes}"] = with_size(_MULTIPLY, n_bytes)
    for side, relation in ("below", "<"), ("up_to", "<="):
        templates[f"last_{side}"] = _SEARCH.replace("SIDE", side).replace("RELATION", relation)
        templates[f"count_{side}"] = _COUNT.replace("SIDE", side).replace("RELATION", relation)
    return templates
