"""Export an approximator in either format, run it, and read the bounds that it states."""

import re
from fractions import Fraction

import numpy as np
import pytest

from tests.export.compiled import CompiledModel


class ExportedApproximator:
    """`run` maps rows of the dtype to outputs, and `text` is the head comment or the doc_string."""

    def __init__(self, run, text, dtype):
        self._run = run
        self._dtype = dtype
        self.text = " ".join(text.replace("\n *", " ").split())

    def __call__(self, X):
        """Round X to the dtype, and return float64 values with a column for each output."""
        with np.errstate(over="ignore"):
            rows = np.asarray(X, dtype=self._dtype)
        return self._run(rows).astype(np.float64).reshape(len(rows), -1)

    @property
    def bounds(self):
        figures = re.findall(r"error (?:at most|about) ([\d.e+-]+),", self.text)
        return [Fraction(figure) for figure in figures]

    def share_of_bound(self, X, expected):
        """Return the largest error as a share of its stated bound. `expected` is exact."""
        expected = np.array(expected, dtype=object).reshape(len(X), -1)
        shares = []
        for found, wanted, bound in zip(self(X).T, expected.T, self.bounds, strict=True):
            error = max(abs(Fraction(a) - Fraction(b)) for a, b in zip(found, wanted, strict=True))
            shares.append(error / bound if error else 0)
        return max(shares)


@pytest.fixture(params=["c", "onnx"])
def export_approximator(request, export, tmp_path):
    def to_c(model, dtype):
        # These flags let gcc fuse and vectorise, where the processor can.
        compiled = CompiledModel(model, tmp_path, dtype, "-O3 -march=native -ffp-contract=fast")
        return ExportedApproximator(compiled.call, compiled.source.partition("*/")[0], dtype)

    def to_onnx(model, dtype):
        session = export(model, dtype=dtype)
        text = session.get_modelmeta().description
        return ExportedApproximator(lambda X: session.run(None, {"X": X})[0], text, dtype)

    return to_c if request.param == "c" else to_onnx
