"""What the package imports, read from its source."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

import sknest

ROOT = Path(sknest.__file__).parents[1]
LAYERS = ["_kernels", "nn", "_data", "_model", "_engines", "_training", "_io", "_estimators"]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in (ROOT / "sknest").rglob("*.py")
}


def imported(tree):
    """Yield every dotted name, even those inside a function or for type checking alone."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def own_imports(module):
    """The root is left out: it loads nothing until a name is asked for."""
    names = (name if name in TREES else name.rpartition(".")[0] for name in imported(TREES[module]))
    return {name for name in names if name in TREES} - {"sknest"}


def foreign_imports():
    names = {name for tree in TREES.values() for name in imported(tree)}
    return {n for n in names if n.partition(".")[0] not in {"sknest", *sys.stdlib_module_names}}


def test_imports_have_no_circles():
    graph = {module: own_imports(module) for module in TREES}
    assert "sknest._training.net" in graph["sknest._training.job"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_none_above_it(layer):
    modules = [module for module in TREES if module.startswith(f"sknest.{layer}")]
    used = {name.split(".")[1] for module in modules for name in own_imports(module)}
    assert modules
    assert not used & {*LAYERS[LAYERS.index(layer) + 1 :], "plot"}


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    listed = project["dependencies"] + extras["plot"] + extras["onnx"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in listed}
    homes = packages_distributions()
    assert {homes[name.partition(".")[0]][0] for name in foreign_imports()} <= declared


def test_no_private_name_of_another_library_is_used():
    assert not [name for name in foreign_imports() if "._" in name]
    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for node in nodes:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            ours.add(getattr(node, "attr", None) or getattr(node, "id", None))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    private = {name for name in used if name.startswith("_") and not name.endswith("__")}
    # Those of a named tuple, and the one that scikit-learn documents for its callbacks.
    assert private - ours <= {"_replace", "_fields", "_asdict", "_init_callback_context"}


def test_a_stored_model_predicts_without_torch_skorch_or_numba():
    code = """
import json, sys
import numpy as np
from sknest._data.table import Table
from sknest._io import codec, migrations, model_file, schema

path = "tests/fixtures/format_1/regressor_two_targets"
metadata, tensors = model_file.read(f"{path}.safetensors")
state = codec.decode(json.loads(metadata["state"]), tensors) | {"format_version": 1}
fitted = migrations.migrate(state)["fitted"]
del fitted["feature_names"], fitted["column_labels"]
ensemble = schema.read_ensemble(fitted, fitted.pop("n_features"))
record = json.load(open(f"{path}.json"))
found = ensemble.predict(Table(record["X"]), ensemble.targets.decide)
np.testing.assert_allclose(found, record["results"]["predict"], rtol=1e-9)
assert not {"torch", "skorch", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
