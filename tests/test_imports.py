"""What the package imports and how it is laid out, read from its source."""

import ast
import pickle
import re
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sknest

ROOT = Path(sknest.__file__).parents[1]
# A package imports only those before it.
ORDER = [
    "_utils",
    "_migrations",
    "datasets",
    "presets",
    "exact",
    "_formula",
    "_kernels",
    "nn",
    "_data",
    "_model",
    "_rows",
    "_engines",
    "_solvers",
    "_surrogate",
    "_intervals",
    "_explain",
    "_gradient",
    "_registry",
    "_training",
    "_distill",
    "_io",
    "_certify",
    "_approximators",
    "_export",
    "_estimators",
    "_curves",
    "plot",
]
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
    assert "sknest._training.members.net" in graph["sknest._training.job"]
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_every_package_has_its_place_in_the_order():
    assert {module.split(".")[1] for module in TREES if module != "sknest"} == set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_those_before_it(package):
    modules = [module for module in TREES if module.split(".")[1:2] == [package]]
    used = {name.split(".")[1] for module in modules for name in own_imports(module)}
    assert used <= set(ORDER[: ORDER.index(package) + 1])


def test_the_architecture_page_lists_the_packages_in_that_order():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    layout = page.partition("## Layout")[2].partition("\n## ")[0]
    assert re.findall(r"^\| `(\w+)(?:/|\.py)` \|", layout, re.MULTILINE) == ORDER[::-1]


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    counts = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_folders_of_tests_mirror_the_packages():
    packages = {module.replace("._", ".").removeprefix("sknest.") for module in TREES}
    folders = {
        path.parent.relative_to(ROOT / "tests") for path in ROOT.glob("tests/*/**/test_*.py")
    }
    assert {".".join(folder.parts) for folder in folders} - packages == {"benchmarks"}
    top_level = {path.parent.name.lstrip("_") for path in ROOT.glob("sknest/*/__init__.py")}
    assert top_level <= {folder.parts[0] for folder in folders}


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    listed = project["dependencies"] + extras["plot"] + extras["onnx"]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in listed}
    homes = packages_distributions()
    assert {homes[name.partition(".")[0]][0] for name in foreign_imports()} <= declared


def test_the_oldest_versions_that_are_tested_are_the_oldest_declared():
    declared = re.findall(
        r'"([\w-]+)(?:\[\w+\])?>=([\d.]+)"', (ROOT / "pyproject.toml").read_text()
    )
    pinned = re.findall(
        r"^(.+)==(.+)$", (ROOT / "constraints-oldest.txt").read_text(), re.MULTILINE
    )
    assert set(pinned) == {each for each in declared if each[0] != "hatchling"} != set()


def test_no_private_name_of_another_library_is_used():
    # Despite its underscore, this one is in scikit-learn's API reference.
    assert {name for name in foreign_imports() if "._" in name} == {"sklearn.utils._safe_indexing"}
    nodes = [node for tree in TREES.values() for node in ast.walk(tree)]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    for node in nodes:
        if isinstance(getattr(node, "ctx", None), ast.Store):
            ours.add(getattr(node, "attr", None) or getattr(node, "id", None))
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    private = {name for name in used if name.startswith("_") and not name.endswith("__")}
    # Those of a named tuple, and the one that scikit-learn documents for its callbacks.
    assert private - ours <= {"_replace", "_fields", "_asdict", "_init_callback_context"}


@pytest.mark.parametrize("opening", ["sknest.load(path)", "pickle.loads(path.read_bytes())"])
def test_a_stored_model_serves_without_torch_skorch_or_numba(opening, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.normal(size=80), "colour": rng.choice(["red", "blue"], 80)})
    model = sknest.NestNetRegressor(max_iter=2, n_estimators=10, random_state=0).fit(X, X["size"])
    if opening.startswith("pickle"):
        (tmp_path / "model").write_bytes(pickle.dumps(model))
    else:
        sknest.save(model, tmp_path / "model")
    code = f"""
import pathlib, pickle, sys, warnings
import pandas as pd, sklearn.base, sknest

path, X, filters = pathlib.Path("model"), pd.DataFrame({X[:3].to_dict("list")}), warnings.filters[:]
model = {opening}.to("cpu")
assert model.predict(X).tolist() == {model.predict(X[:3]).tolist()}
model.predict_interval(X, 0.5), model.feature_importances_, sknest.explain(model, X, X), repr(model)
model.predict_gradient(X)
sknest.save(model, "again"), pickle.dumps(model)
assert not {{"torch", "skorch", "numba"}} & set(sys.modules)
assert model.nets_ and "torch" in sys.modules and warnings.filters == filters
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path)
