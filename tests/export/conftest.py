from tests.export.approximators import export_approximator
from tests.export.compiled import compile_c
from tests.export.networks import mixture
from tests.export.sessions import export
from tests.fitted_models import (
    certified,
    classifier,
    constructive,
    fitted,
    regressor,
    smooth,
    table,
)

__all__ = [
    "certified",
    "classifier",
    "compile_c",
    "constructive",
    "export",
    "export_approximator",
    "fitted",
    "mixture",
    "regressor",
    "smooth",
    "table",
]
