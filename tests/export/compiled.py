"""Compile an exported model with gcc, and call it. Without gcc the tests fail; they never skip."""

import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sknest

WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Werror"]


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs ELF files or sanitizers")


def run(program, *arguments, folder):
    if program.startswith("./"):  # Windows would look for it in this process's folder.
        program = Path(folder, program)
    command = [program, *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[:4000]
    return result.stdout


def gcc(*arguments, folder):
    links = not {"-c", "-S", "-fsyntax-only"} & set(arguments)
    libraries = ["-lm"] if links else []  # clang warns of one that it does not use.
    run("gcc", "-std=c99", *WARNINGS, *arguments, *libraries, folder=folder)


def is_clang():
    """On macOS, that is what gcc stands for."""
    return "clang" in run("gcc", "--version", folder=None)


class CompiledModel:
    """Takes frames as a user of the C file would: by what its head comment says of each column."""

    def __init__(self, model, parent_folder, dtype="float32", optimization="-O1"):
        # A library is loaded only once from one path, so each gets a folder of its own.
        self.folder = Path(tempfile.mkdtemp(dir=parent_folder))
        self.model = model
        self.dtype = dtype
        sknest.to_c(model, self.folder / "model.c", dtype=dtype)
        self.source = (self.folder / "model.c").read_text(encoding="utf-8")
        flags = optimization.split()
        gcc(*flags, "-shared", "-fPIC", "model.c", "-o", "model.so", folder=self.folder)
        self._library = ctypes.CDLL(str(self.folder / "model.so"))
        self.n_outputs = int(self.source.partition("into out[")[2].partition("]")[0])
        lines = self.source.partition("*/")[0].replace("\n *         ", " ")
        self._columns_with_codes = set(map(int, re.findall(r"x\[(\d+)\].*as its code", lines)))

    def code(self, column, level):
        text = None if level is None else level.encode(errors="surrogatepass")
        has_nul = text is not None and b"\0" in text
        function = self._library.predict_code_n if has_nul else self._library.predict_code
        function.restype = np.ctypeslib.as_ctypes_type(self.dtype)
        length = [ctypes.c_long(len(text))] if has_nul else []
        return function(ctypes.c_long(column), text, *length)

    def inputs(self, X):
        frame = pd.DataFrame(X)
        rows = np.zeros(frame.shape)
        for j, entry in enumerate(self.model.columns_):
            column = frame.iloc[:, j]
            if entry["kind"] == "ignored":
                continue
            if j in self._columns_with_codes:
                rows[:, j] = [self.code(j, None if pd.isna(c) else str(c)) for c in column]
            elif column.dtype.kind == "M":
                rows[:, j] = (column - pd.Timestamp(0, tz=column.dt.tz)).dt.total_seconds()
            elif column.dtype.kind == "m":
                rows[:, j] = column.dt.total_seconds()
            else:
                rows[:, j] = column.astype(float)
        return rows

    def call(self, rows):
        rows = np.ascontiguousarray(rows, dtype=self.dtype)
        outputs = np.full((len(rows), self.n_outputs), np.nan, dtype=self.dtype)
        for row, out in zip(rows, outputs, strict=True):
            self._library.predict(
                ctypes.c_void_p(row.ctypes.data), ctypes.c_void_p(out.ctypes.data)
            )
        return outputs

    def error(self, X):
        """Return the largest error, in probability or in spreads of the predictions."""
        found = self.call(self.inputs(X))
        if hasattr(self.model, "predict_proba"):
            return np.abs(found - self.model.predict_proba(X)).max()
        expected = self.model.predict(X).reshape(len(found), -1)
        assert found.shape == expected.shape
        spread = np.where(expected.std(axis=0) > 0, expected.std(axis=0), 1)
        return (np.abs(found - expected) / spread).max()


@pytest.fixture
def compile_c(tmp_path):
    return lambda model, *options: CompiledModel(model, tmp_path, *options)
