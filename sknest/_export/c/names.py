"""Check that a name can be that of a C function, in a program with the standard library."""

import re
from typing import Any

_MAX_LENGTH = 100  # With its suffixes, every compiler in use tells such names apart.

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit continue
    decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed
    sizeof static static_assert static_cast struct switch template this thread_local throw true try
    typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile while
    xor xor_eq main std linux unix i386
"""
# Of math.h and complex.h, with the usual extensions. Each also has forms for other types of float.
_MATH = """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh drem erf erfc exp exp10 exp2
    expm1 fabs fdim finite floor fma fmax fmaxmag fmin fminmag fmod fpclassify frexp fromfp gamma
    hypot ilogb iscanonical iseqsig isfinite isgreater isgreaterequal isinf isless islessequal
    islessgreater isnan isnormal issignaling issubnormal isunordered iszero j0 j1 jn ldexp lerp
    lgamma llogb llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter
    nextdown nexttoward nextup pow pow10 remainder remquo rint round roundeven scalb scalbln scalbn
    signbit signgam significand sin sincos sinh sqrt tan tanh tgamma totalorder trunc y0 y1 yn fadd
    fdiv fmul fsub fsqrt canonicalize getpayload setpayload math_errhandling cabs cacos cacosh carg
    casin casinh catan catanh ccos ccosh cexp cimag clog conj cpow cproj creal csin csinh csqrt ctan
    ctanh
"""
# A program would call the model in place of these, and often without a warning.
_LIBRARY = """
    abort abs access aligned_alloc alloca asctime assert atexit atof atoi atol atoll bcmp bcopy
    bsearch bzero calloc clock close ctime difftime div errno exit fclose feof ferror fflush ffs
    fgetc fgets fopen fork fprintf fputc fputs fread free fscanf fseek ftell fwrite getc getchar
    getenv gets gettext gmtime imaxabs index isalnum isalpha isascii isblank iscntrl isdigit isgraph
    islower isprint ispunct isspace isupper isxdigit labs ldiv llabs localtime longjmp malloc memchr
    memcmp memcpy memmove mempcpy memset mktime open perror printf putc putchar puts qsort raise
    rand random read realloc remove rename rewind rindex scanf select setjmp signal sleep snprintf
    sprintf srand sscanf stderr stdin stdout stpcpy strcasecmp strcat strchr strcmp strcpy strcspn
    strdup strerror strftime strlen strncat strncmp strncpy strndup strnlen strpbrk strrchr strspn
    strstr strtod strtof strtok strtol strtoul system time toascii tolower toupper vfprintf vprintf
    vsnprintf vsprintf write
"""
_RESERVED = re.compile(
    "|".join(
        [
            *_KEYWORDS.split(),
            *_LIBRARY.split(),
            rf"({'|'.join(_MATH.split())})(f|l|f\d+x?)?(_r)?",
            r"\w+_t",  # Types.
            r"(FP|M|MATH|HUGE)_\w+|INFINITY|S?NAN[FL]?|MAXFLOAT|NULL",  # Macros.
        ]
    )
)


def check_name(name: Any) -> None:
    if not isinstance(name, str):
        raise TypeError(f'name must be a string, such as "predict"; got {name!r}.')
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or len(name) > _MAX_LENGTH:
        raise ValueError(
            f"name must be an ASCII letter and then letters, digits or underscores, up to "
            f'{_MAX_LENGTH} in all; got {name!r:.120}. Choose one like "predict_price".'
        )
    if _RESERVED.fullmatch(name):
        raise ValueError(
            f"name must not belong to C, C++ or their standard library; got {name!r}. Choose "
            'one like "predict_price".'
        )
