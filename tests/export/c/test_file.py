"""The C file as a part of a program, and what `to_c` refuses."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from benchmarks._shared.c_timing import c_inputs, time_c_row
from sknest import NestNetRegressor, presets, to_c
from tests.export.compiled import WARNINGS, gcc, needs_linux, run
from tests.export.networks import TINY, X, y

TWO_MODELS = r"""
#include <stdio.h>

void first(const float *x, float *out);
void second(const double *x, double *out);
float first_code(long column, const char *level);

int main(void)
{
    const float x[4] = {first_code(0, "shop 3"), 103, 2, 1.5f};
    const double z[3] = {0.5, -1, 0.25};
    float probabilities[3];
    double prediction;
    first(x, probabilities);
    second(z, &prediction);
    printf("%.9g %.17g", probabilities[2], prediction);
    return 0;
}
"""

ODD_INPUTS = r"""
#include "model.c"

int main(void)
{
    const double odd[] = {NAN, INFINITY, -INFINITY, 1e308, -1e308, 3e9, -1, 0.5, 0, 2, 1e-320};
    const char *texts[] = {0, "", " ", "  red  ", "r", "red and more", "\377"};
    double x[3], out[1];
    for (int i = 0; i < 11 * 11 * 11; i++) {
        x[0] = odd[i % 11];
        x[1] = odd[i / 11 % 11];
        x[2] = odd[i / 121];
        predict(x, out);
        predict_code(i % 5 - 1, texts[i % 7]);
    }
    return 0;
}
"""


@pytest.fixture(scope="module")
def plain():
    return NestNetRegressor(**TINY).fit(X, y)


def test_two_models_make_one_program(mixture, plain, tmp_path):
    model, frame = mixture
    to_c(model, tmp_path / "first.c", name="first")
    to_c(plain, tmp_path / "second.c", name="second", dtype="float64")
    (tmp_path / "main.c").write_text(TWO_MODELS)
    gcc("main.c", "first.c", "second.c", "-o", "both", folder=tmp_path)
    probability, prediction = map(float, run("./both", folder=tmp_path).split())
    row = pd.DataFrame([["shop 3", 103, 2, 1.5]], columns=frame.columns)
    assert probability == pytest.approx(model.predict_proba(row)[0, 2], abs=1e-6)
    assert prediction == pytest.approx(plain.predict([[0.5, -1, 0.25]])[0], abs=1e-12)

    # They may also be included in one file, and in C++.
    (tmp_path / "one.cpp").write_text('#include "first.c"\n#include "second.c"\n')
    run("g++", "-std=c++11", *WARNINGS, "-fsyntax-only", "one.cpp", folder=tmp_path)


@needs_linux
@pytest.mark.parametrize("optimization", ["-O0", "-O2"])
def test_it_needs_only_math_h_constants_and_the_stated_stack(optimization, mixture, tmp_path):
    to_c(mixture[0], tmp_path / "model.c")
    source = (tmp_path / "model.c").read_text(encoding="utf-8")
    assert re.findall(r"#include.*", source) == ["#include <math.h>"]
    options = "-Wdouble-promotion", "-Wshadow", "-fstack-usage", "-fno-pie", "-fno-stack-protector"
    gcc(optimization, *options, "-c", "model.c", folder=tmp_path)

    symbols = [line.split()[-2:] for line in run("nm", "model.o", folder=tmp_path).splitlines()]
    assert {kind for kind, _ in symbols} <= set("TtrU")  # Code, constants, and what it calls.
    for_loops = {"memcpy", "memset", "strlen"}  # gcc may put these in place of a loop.
    assert {name for kind, name in symbols if kind == "U"} <= {"expf", "log1pf", *for_loops}
    assert {name for kind, name in symbols if kind == "T"} == {
        "predict",
        "predict_code",
        "predict_code_n",
    }

    usage = (tmp_path / "model.su").read_text()
    frames = {name: int(size) for name, size in re.findall(r":([\w.]+)\t(\d+)", usage)}
    member = max((size for name, size in frames.items() if "member" in name), default=0)
    helper = max(
        size for name, size in frames.items() if name != "predict" and "member" not in name
    )
    stated = re.search(r"([\d,]+)\W+bytes\W+of\W+stack", source)[1]
    assert frames["predict"] + member + helper <= int(stated.replace(",", ""))


@needs_linux
@pytest.mark.parametrize(
    "params",
    [{"height": 4, "activation_init": "zigzag"}, presets.function_fitting(feature_channels=2)],
    ids=["pieces", "grid"],
)
def test_no_input_reads_out_of_bounds(params, tmp_path):
    days = pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(np.arange(60) * 200, "h")
    frame = pd.DataFrame({"when": days, "colour": ["red", "blue"] * 30, "n": np.arange(60) % 4})
    model = NestNetRegressor(**params | TINY, value_embeddings=True).fit(frame, y)
    to_c(model, tmp_path / "model.c", dtype="float64")
    (tmp_path / "main.c").write_text(ODD_INPUTS)
    checks = "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
    # At a random address, the sanitizer of older compilers sometimes fails to start.
    gcc(*checks, "-no-pie", "main.c", "-o", "odd", folder=tmp_path)
    # The search for leaks fails in containers that forbid ptrace, and nothing is allocated.
    run("env", "ASAN_OPTIONS=detect_leaks=0", "./odd", folder=tmp_path)


def test_fast_math_which_would_lose_the_gaps_does_not_compile(plain, tmp_path):
    to_c(plain, tmp_path / "model.c")
    with pytest.raises(AssertionError, match="A gap is NaN"):
        gcc("-ffast-math", "-fsyntax-only", "model.c", folder=tmp_path)


def test_the_comment_lists_the_inputs_and_the_outputs(tmp_path):
    frame = pd.DataFrame(
        {
            "id": [f"row {i}" for i in range(60)],
            "share": [f"{i}%" for i in range(60)],
            "größe": ["S", "S", "M"] * 20,
            "day": pd.date_range("2024-01-01", periods=60),
        }
    )
    model = NestNetRegressor(**TINY, loss="quantile", quantile=(0.9, 0.1)).fit(frame, y)
    to_c(model, tmp_path / "model.c", dtype="float64")
    source = (tmp_path / "model.c").read_text(encoding="utf-8")
    for line in [
        'x[0]  "id": not used',
        'x[1]  "share": number (from text, in %)',
        'x[2]  "größe": category, as its code: 0 for an unknown level, 1 for "S", 2 for "M"',
        'x[3]  "day": time, in seconds since 1970',
        "out[0]  the 0.9 quantile of y",
        "out[1]  the 0.1 quantile of y",
    ]:
        assert line in source


def test_the_file_depends_on_the_model_alone(plain, tmp_path):
    to_c(plain, tmp_path / "first.c", dtype="float64")
    with np.printoptions(legacy="1.13", precision=2):
        to_c(plain, tmp_path / "second.c", dtype=np.float64)
    assert (tmp_path / "first.c").read_bytes() == (tmp_path / "second.c").read_bytes()


@pytest.mark.parametrize(
    "name",
    [
        "",
        "2nd",
        "a b",
        "a\n",
        "_a",
        "größe",
        "x" * 101,
        "int",
        "class",
        "main",
        "expf",
        "y0",
        "exit",
    ],
)
def test_a_name_that_c_cannot_take_is_refused(name, plain, tmp_path):
    with pytest.raises(ValueError, match="name must"):
        to_c(plain, tmp_path / "model.c", name=name)
    assert not any(tmp_path.iterdir())


def test_a_name_may_be_that_of_a_variable_in_the_file(mixture, tmp_path):
    names = ["x", "out", "work", "row", "i", "NAME", "REAL", "a_F"]
    for index, name in enumerate(names):
        to_c(mixture[0], tmp_path / f"{index}.c", name=name, dtype="float64")
    gcc("-fsyntax-only", *(f"{index}.c" for index in range(len(names))), folder=tmp_path)


def test_other_models_are_refused_with_the_way_out(plain, constructive, tmp_path):
    class Doubled(NestNetRegressor):
        def predict(self, X):
            return 2 * super().predict(X)

    path = tmp_path / "model.c"
    for model, message in [
        (constructive[0], r"use sknest\.save"),
        (make_pipeline(plain), "export the last step"),
        (Doubled(), "the predict that Doubled defines"),
    ]:
        with pytest.raises(TypeError, match=message):
            to_c(model, path)
    with pytest.raises(NotFittedError):
        to_c(NestNetRegressor(), path)
    with pytest.raises(ValueError, match=r"dtype must be .*; got 'float16'"):
        to_c(plain, path, dtype="float16")


def test_an_edited_or_broken_member_is_refused(tmp_path):
    model = NestNetRegressor(**TINY).fit(X, y)
    network = model.nets_[0].module_.network
    with torch.no_grad():
        network.linears[0].weight[0, 0] = torch.nan
    with pytest.raises(ValueError, match="not finite"):
        to_c(model, tmp_path / "model.c", dtype="float64")
    network.register_forward_hook(lambda module, inputs, output: 2 * output)
    with pytest.raises(ValueError, match="to_c takes members as they were built"):
        to_c(model, tmp_path / "model.c")


@pytest.mark.parametrize(
    "limit", ["program._MAX_WEIGHTS", "stack._MAX_STACK_BYTES", "spellings._MAX_BYTES"]
)
def test_a_model_over_a_limit_leaves_the_earlier_file(limit, mixture, tmp_path, monkeypatch):
    monkeypatch.setattr(f"sknest._export.c.{limit}", 10)
    path = tmp_path / "model.c"
    path.write_text("earlier")
    with pytest.raises(ValueError, match=r"may \w+ 10 "):
        to_c(mixture[0], path, dtype="float64")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_the_benchmark_times_the_rows_that_a_user_would_pass(mixture, compile_c):
    model, frame = mixture
    np.testing.assert_array_equal(c_inputs(model, frame), compile_c(model).inputs(frame))
    assert time_c_row(model, frame[:10], flags=["-O0"]) > 0
