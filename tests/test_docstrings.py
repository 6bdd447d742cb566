"""The public docstrings agree with the code, and have the sections that scikit-learn's have."""

import ast
import importlib
import inspect
import pkgutil
import re
from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString

import sknest
from sknest._estimators.auto import _EFFORTS
from sknest._registry import LOSSES, SOLVERS

NAMESPACES = ["", ".datasets", ".exact", ".exact.paper", ".nn", ".plot", ".presets"]
TRAINED = [sknest.NestNetClassifier, sknest.NestNetRegressor]
APPROXIMATORS = [
    sknest.CertifiedApproximator,
    sknest.ConstructiveApproximator,
    sknest.SmoothApproximator,
]
ESTIMATORS = TRAINED + APPROXIMATORS
# scikit-learn generates the set_*_request methods, and only torch calls extra_repr.
UNDOCUMENTED_MEMBER = re.compile(r"_(?!_call__).*|set_\w+_request|extra_repr")


def public_objects():
    """Yield the name and the object of each public function and class."""
    for namespace in NAMESPACES:
        module = importlib.import_module(f"sknest{namespace}")
        for name in module.__all__:
            if not inspect.ismodule(getattr(module, name)):
                yield f"{module.__name__}.{name}", getattr(module, name)


def own_members(cls):
    """Yield the public methods and properties that sknest defines for a class."""
    for name in dir(cls):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        if owner.__module__.startswith("sknest") and not UNDOCUMENTED_MEMBER.fullmatch(name):
            member = getattr(cls, name)
            if inspect.isroutine(member) or isinstance(member, property):
                yield name, member


OBJECTS = dict(public_objects())
MEMBERS = {
    f"{class_name}.{name}": member
    for class_name, cls in OBJECTS.items()
    if inspect.isclass(cls)
    for name, member in own_members(cls)
}
PUBLIC = OBJECTS | MEMBERS
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isroutine(value)]
# Only a Builder constructs an Expression.
CALLABLES = [
    name
    for name, value in PUBLIC.items()
    if callable(value) and value is not sknest.exact.Expression
]


def parsed(value):
    return NumpyDocString(inspect.cleandoc(value.__doc__))


def entries(value, section):
    return {entry.name: entry for entry in parsed(value)[section]}


def arguments(value):
    """Return the public arguments, by their names as a docstring writes them."""
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return {
        stars.get(argument.kind, "") + name: argument
        for name, argument in inspect.signature(value).parameters.items()
        if name != "self" and not name.startswith("_")
    }


def quoted(text):
    return set(re.findall(r'"(\w+)"', text))


def accepted(cls, parameter, candidates):
    """Return the candidates that pass the estimator's check of this parameter."""
    (field,) = (field for field in fields(cls) if field.name == parameter)
    return set(filter(field.metadata["rule"].accepts, candidates))


@pytest.mark.parametrize("name", PUBLIC)
def test_docstring_starts_with_a_summary_of_one_line(name):
    value = PUBLIC[name]
    assert value.__doc__
    (summary,) = parsed(value)["Summary"]
    assert summary.endswith(".")
    assert not re.search(r"^ *\{\w+\}$", value.__doc__, re.MULTILINE), "A placeholder is left."


@pytest.mark.parametrize("name", CALLABLES)
def test_parameters_match_the_signature(name):
    documented = entries(PUBLIC[name], "Parameters")
    expected = arguments(PUBLIC[name])
    assert list(documented) == list(expected)

    for argument, entry in zip(expected.values(), documented.values(), strict=True):
        assert entry.type, f"{entry.name} has no type."
        assert entry.desc, f"{entry.name} has no description."
        _, _, default = entry.type.partition(", default=")
        documented_default = ast.literal_eval(default) if default else argument.empty
        assert documented_default == argument.default, entry.name


@pytest.mark.parametrize("name", FUNCTIONS)
def test_returns_is_documented_if_something_is_returned(name):
    annotation = inspect.signature(PUBLIC[name]).return_annotation
    returns = parsed(PUBLIC[name])["Returns"]
    assert bool(returns) == (annotation not in (None, "None"))
    assert all(entry.desc for entry in returns)


@pytest.mark.parametrize("name", OBJECTS)
def test_functions_and_classes_have_examples(name):
    assert parsed(OBJECTS[name])["Examples"]


@pytest.mark.parametrize("name", PUBLIC)
def test_see_also_names_things_that_exist(name):
    for targets, _ in parsed(PUBLIC[name])["See Also"]:
        for target, _ in targets:
            if target.startswith("sklearn."):
                assert pkgutil.resolve_name(target)
            else:
                assert target in PUBLIC or f"{name.rpartition('.')[0]}.{target}" in PUBLIC


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_estimator_has_see_also_notes_and_references(cls):
    for section in "See Also", "Notes", "References":
        assert parsed(cls)[section], section


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_estimator_begins_with_its_main_parameters(cls):
    introduction = "\n".join(parsed(cls)["Extended Summary"])
    listed = re.findall(r"^- ``(\w+)``", introduction, re.MULTILINE)
    assert len(listed) in (5, 6)
    assert set(listed) <= set(arguments(cls))


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_every_auto_is_explained(cls):
    for entry in parsed(cls)["Parameters"]:
        if '"auto"' in entry.type:
            assert '``"auto"``' in " ".join(entry.desc), entry.name


@pytest.mark.parametrize("cls", TRAINED)
def test_estimator_documents_exactly_the_solvers_that_it_accepts(cls):
    solvers = accepted(cls, "solver", SOLVERS)
    entry = entries(cls, "Parameters")["solver"]
    assert quoted(entry.type) == solvers | {"auto"}
    assert quoted(" ".join(entry.desc)) >= solvers

    docstrings = [cls.__doc__, *(member.__doc__ for _, member in own_members(cls))]
    assert quoted(" ".join(docstrings)) & set(SOLVERS) == solvers


def test_only_the_regressor_documents_losses_and_it_documents_all():
    losses = accepted(sknest.NestNetRegressor, "loss", LOSSES)
    entry = entries(sknest.NestNetRegressor, "Parameters")["loss"]
    assert quoted(" ".join(entry.desc)) & set(LOSSES) == losses
    assert not quoted(sknest.NestNetClassifier.__doc__) & set(LOSSES)


@pytest.mark.parametrize("cls", TRAINED)
def test_table_of_efforts_matches_the_rules(cls):
    description = "\n".join(entries(cls, "Parameters")["effort"].desc)
    rows = re.findall(r'^``"(\w+)"`` +([\d ]+)$', description, re.MULTILINE)
    documented = {effort: list(map(int, counts.split())) for effort, counts in rows}
    assert documented == {
        effort: [n_recipes, *(n_recipes * count for count in members_of_a_recipe)]
        for effort, (n_recipes, *members_of_a_recipe) in _EFFORTS.items()
    }


@pytest.mark.parametrize("cls", ESTIMATORS)
def test_estimator_documents_exactly_its_fitted_attributes(cls):
    X = pd.DataFrame({"x": np.linspace(0, 1, 20)})
    y = X["x"] > 0.5 if cls is sknest.NestNetClassifier else X["x"]
    if cls in TRAINED:
        model = cls(4, n_estimators=1, max_iter=1, solver="lbfgs")
    elif cls is sknest.CertifiedApproximator:
        model = cls(tol=0.1, random_state=0)
    else:
        model = cls()
    model.fit(X, y)

    # The class lists the properties, including those that only some fits define.
    names = {*vars(model), *dir(cls)}
    fitted = {name for name in names if name.endswith("_") and not name.startswith("_")}
    documented = entries(cls, "Attributes")
    assert set(documented) == fitted
    assert all(entry.type and entry.desc for entry in documented.values())
