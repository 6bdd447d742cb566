"""The parts of a C file: its constants, the helpers that it calls, and its functions."""

import re

import numpy as np

from sknest._export.c.helpers import helper_templates
from sknest._export.c.text import initializer
from sknest._export.tracing import FloatType


class CFile:
    """Every name in the file begins with ``name``, so that a program can hold several models."""

    def __init__(self, name: str, float_type: FloatType) -> None:
        self.name = name
        self.float_type = float_type
        self.real_bytes = np.dtype(float_type).itemsize
        self.real = "float" if float_type is np.float32 else "double"
        self._suffix = "f" if float_type is np.float32 else ""  # Of literals, and in math.h.
        self._templates = helper_templates(self.real_bytes)
        self._helpers: dict[str, str] = {}  # Each comes after those that it calls.
        self._constant_names: dict[tuple[str, bytes], str] = {}
        self._constants: list[str] = []
        self.functions: list[str] = []

    def format(self, template: str, *operands: str, **fields: str) -> str:
        """Fill in a template of one line, and add the helpers that it calls."""
        self.require(*re.findall(r"\{name\}_(\w+)\(", template))
        return template.format(*operands, name=self.name, real=self.real, f=self._suffix, **fields)

    def require(self, *names: str) -> None:
        """Add the helpers that have these names. Only those in use may be there, or gcc warns."""
        for name in names:
            if name in self._templates and name not in self._helpers:
                template = self._templates[name]
                self.require(*sorted(set(re.findall(r"NAME_(\w+)\(", template)) - {name}))
                self._helpers[name] = self.substitute(template)

    def substitute(self, code: str) -> str:
        """Put the file's name, its type and its suffix in place of NAME_, REAL and _F."""
        words = {"NAME_": f"{self.name}_", "REAL": self.real, "_F": self._suffix}
        return re.sub(r"\bNAME_|\bREAL\b|_F\b", lambda match: words[match[0]], code).strip()

    def constant(self, values: np.ndarray) -> str:
        """Return the name of a flat array with these values. Equal arrays are written once."""
        key = values.dtype.str, values.tobytes()
        if key not in self._constant_names:
            self._constant_names[key] = self.named_constant(f"c{len(self._constants)}", values)
        return self._constant_names[key]

    def named_constant(self, suffix: str, values: np.ndarray) -> str:
        """Add a flat array with these values, and return its name, which is NAME_suffix."""
        name = f"{self.name}_{suffix}"
        element = self.real if values.dtype.kind == "f" else "long"
        content = initializer(self.literals(values))
        self._constants.append(f"static const {element} {name}[{values.size}] = {content};")
        return name

    @np.errstate(over="ignore")  # A bound beyond the range of float32 is no bound.
    def literals(self, values: np.ndarray) -> list[str]:
        """Write each number with the fewest digits that give it back."""
        if values.dtype.kind != "f":
            return [str(int(value)) for value in values.ravel().tolist()]
        rounded = values.ravel().astype(self.float_type)
        special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
        # NumPy's own conversion to strings would follow the user's print options.
        with np.printoptions(legacy=False):
            texts = rounded.astype(str).tolist()
        return [special.get(text, text + self._suffix) for text in texts]

    def definitions(self) -> list[str]:
        return [*self._helpers.values(), "\n".join(self._constants), *self.functions]
