from tests.fitted_models import classifier, constructive, fitted, regressor, smooth, table

__all__ = ["classifier", "constructive", "fitted", "regressor", "smooth", "table"]
