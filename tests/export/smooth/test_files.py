"""The files of a SmoothApproximator: their interface, their text, and what is refused."""

import copy
import re

import numpy as np
import onnx
import pytest
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from sknest import SmoothApproximator, to_c, to_onnx
from tests.export.compiled import WARNINGS, gcc, is_clang, needs_linux, run

ODD_NAME = 'a */ #error "x" /* ??/\n{0} NAME_ REAL \\'

both_formats = pytest.mark.parametrize("write", [to_c, to_onnx])


@pytest.fixture(scope="module")
def two_outputs():
    model = SmoothApproximator(tol=1e-3, bounds={ODD_NAME: (0.1, 2), "größe": (-1, 1)})
    return model.fit_function(lambda X: np.column_stack([np.exp(X[:, 0]), np.zeros(len(X))]))


@pytest.fixture(scope="module")
def pieces():
    model = SmoothApproximator(tol=1e-3, bounds=[(0, 2)], breakpoints=[1, 2])
    return model.fit_function(lambda X: np.exp(X % 1))


@pytest.fixture(scope="module")
def zero():
    return SmoothApproximator(bounds=[(0, 1)]).fit_function(np.zeros_like)


def test_inputs_are_clipped_and_nan_gives_nan(two_outputs, export_approximator):
    exported = export_approximator(two_outputs, "float32")
    outside = exported([[-np.inf, np.inf], [np.inf, -1e38], [3, 0]])
    assert np.abs(outside - two_outputs.predict([[0.1, 1], [2, -1], [2, 0]])).max() < 1e-5
    # Neither output reads the second input.
    assert np.isnan(exported([[np.nan, 0], [1, np.nan]])).all()


def test_the_zero_function_is_exact(zero, export_approximator):
    assert export_approximator(zero, "float32")([[0], [0.3], [1]]).tolist() == [[0], [0], [0]]


def test_names_stay_text_beside_their_ranges(two_outputs, export_approximator):
    text = export_approximator(two_outputs, "float64").text
    assert '{0} NAME_ REAL \\\\": 0.1 to 2.0' in text
    assert '"größe": -1.0 to 1.0' in text


def test_a_refuted_model_states_no_bound(export_approximator):
    model = SmoothApproximator(tol=1e-3, bounds=[(0, 9)], derivative_bound=lambda k: 1e-3)
    with pytest.warns(ConvergenceWarning, match="contradict"):
        model.fit_function(np.sin)
    exported = export_approximator(model, "float32")
    assert "error unknown" in exported.text
    assert exported.bounds == []


@needs_linux
def test_models_share_a_program_that_stays_in_bounds(two_outputs, pieces, zero, tmp_path):
    models = {"x": two_outputs, "REAL": pieces, "basis": zero}
    for name, model in models.items():
        to_c(model, tmp_path / f"{name}.c", name=name)
    includes = "".join(f'#include "{name}.c"\n' for name in models)
    (tmp_path / "main.c").write_text(
        includes
        + """
int main(void)
{
    const float values[] = {NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 0, 1, 2};
    int n_missing = 0;
    for (int i = 0; i < 8; i++) {
        float one[1] = {values[i]}, two[2] = {values[i], values[i]}, out[1], outs[2];
        x(two, outs);
        n_missing += !isfinite(outs[0]) + !isfinite(outs[1]);
        REAL(one, out);
        n_missing += !isfinite(out[0]);
        basis(one, out);
        n_missing += !isfinite(out[0]);
    }
    return n_missing != 4;
}
"""
    )
    run("g++", *WARNINGS, "-O2", "-c", "-x", "c++", "main.c", folder=tmp_path)
    sanitize = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    # At a random address, the sanitizer of older compilers sometimes fails to start.
    gcc(*sanitize, "-no-pie", "main.c", "-o", "main", folder=tmp_path)
    # The search for leaks fails in containers that forbid ptrace, and nothing is allocated.
    assert run("env", "ASAN_OPTIONS=detect_leaks=0", "./main", folder=tmp_path) == ""


@pytest.mark.parametrize("flag", ["-ffast-math", "-funsafe-math-optimizations"])
def test_the_c_file_refuses_flags_that_void_its_bound(flag, zero, tmp_path):
    to_c(zero, tmp_path / "model.c")
    if is_clang() and flag != "-ffast-math":  # The file turns the flag off instead.
        gcc(flag, "-O2", "-S", "-emit-llvm", "model.c", folder=tmp_path)
        assert not re.search(r"\b(reassoc|arcp)\b", (tmp_path / "model.ll").read_text())
        return
    with pytest.raises(AssertionError, match="need IEEE arithmetic"):
        gcc(flag, "-c", "model.c", folder=tmp_path)


@pytest.mark.parametrize("n_rows", [0, 1, 50_001])
def test_the_onnx_output_is_shaped_as_predicts(n_rows, two_outputs, pieces, export):
    for model, row_shape in (two_outputs, (2,)), (pieces, ()):
        session = export(model)
        (declared,) = session.get_inputs()
        assert (declared.name, declared.shape) == ("X", ["n_samples", model.n_features_in_])
        X = np.random.default_rng(0).uniform(*model.bounds_.T, (n_rows, model.n_features_in_))
        (prediction,) = session.run(["prediction"], {"X": X})
        assert prediction.shape == (n_rows, *row_shape)
        if n_rows:
            assert np.abs(prediction - model.predict(X)).max() < 1e-14


def test_one_detailed_piece_does_not_enlarge_the_others(tmp_path):
    model = SmoothApproximator(tol=1e-2, bounds=[(0, 50)], breakpoints=range(1, 50))
    model.fit_function(lambda X: np.where(X < 1, np.sin(100 * X), 1))
    to_c(model, tmp_path / "model.c", dtype="float64")
    to_onnx(model, tmp_path / "model.onnx")
    assert model.chebyshev_coef_.size > 2500
    assert (tmp_path / "model.c").stat().st_size < 10_000
    assert onnx.load(tmp_path / "model.onnx").ByteSize() < 8 * model.chebyshev_coef_.size


@both_formats
@pytest.mark.parametrize(
    ("tol", "side", "f", "message"),
    [
        (1e-9, (0, 1), np.exp, r"which is \d.*e-10 for the output, but float32 may add \d.*e-7"),
        (1e-3, (1e6, 1e6 + 1), lambda X: X - 1e6, r"float32 may add 3\.\d\de-2"),
        (1e-12, (0, 1), lambda X: 0 * X + 0.1, r"which is 1\.00e-12 for the output"),
        (1e-3, (0, 1e39), lambda X: X / 1e39, r"feature 'x0' can reach 1e\+39"),
        (1e-3, (-3e38, 3e38), lambda X: X / 1e39, r"the width of feature 'x0' can reach 6e\+38"),
        (1e37, (0, 1), lambda X: X * 1e40, "the sums for the target can reach"),
    ],
)
def test_float32_is_refused_with_the_figures(write, tol, side, f, message, tmp_path):
    model = SmoothApproximator(tol=tol, bounds=[side]).fit_function(f)
    with pytest.raises(ValueError, match=f'{message}.* Pass dtype="float64"'):
        write(model, tmp_path / "model", dtype="float32")
    assert not any(tmp_path.iterdir())
    write(model, tmp_path / "model", dtype="float64")
    assert (tmp_path / "model").exists()


def test_a_tol_that_is_set_after_the_fit_changes_nothing(pieces, tmp_path):
    to_c(pieces, tmp_path / "before.c")
    to_c(copy.copy(pieces).set_params(tol=1e-15), tmp_path / "after.c")
    assert (tmp_path / "before.c").read_bytes() == (tmp_path / "after.c").read_bytes()
    precise = SmoothApproximator(tol=1e-9, bounds=[(0, 1)]).fit_function(np.exp)
    with pytest.raises(ValueError, match="float32 may add"):
        to_c(precise.set_params(tol=1), tmp_path / "precise.c")


@both_formats
def test_other_approximators_are_refused(write, constructive, tmp_path):
    class Doubled(SmoothApproximator):
        def predict(self, X):
            return 2 * super().predict(X)

    with pytest.raises(TypeError, match="the predict that Doubled defines"):
        write(Doubled(), tmp_path / "model")
    with pytest.raises(TypeError, match="cannot export a ConstructiveApproximator"):
        write(constructive[0], tmp_path / "model")
    with pytest.raises(NotFittedError):
        write(SmoothApproximator(), tmp_path / "model")


@pytest.mark.parametrize(
    ("write", "limit", "message"),
    [
        (to_c, "smooth.prepare._MAX_NUMBERS", "may hold 3 coefficients and factors"),
        (to_onnx, "smooth.prepare._MAX_NUMBERS", "may hold 3 coefficients and factors"),
        (to_c, "c.stack._MAX_STACK_BYTES", "may use 3 bytes of stack"),
    ],
)
def test_a_model_over_a_limit_is_refused(write, limit, message, pieces, tmp_path, monkeypatch):
    monkeypatch.setattr(f"sknest._export.{limit}", 3)
    with pytest.raises(ValueError, match=message):
        write(pieces, tmp_path / "model")
    assert not any(tmp_path.iterdir())
