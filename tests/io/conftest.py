from tests.fitted_models import (
    certified,
    classifier,
    constructive,
    fitted,
    regressor,
    smooth,
    table,
)

__all__ = ["certified", "classifier", "constructive", "fitted", "regressor", "smooth", "table"]
