"""The benchmark of noise-free functions is fair to its peers, and runs."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import functions


@pytest.fixture
def no_pykan(monkeypatch):
    monkeypatch.delitem(functions.METHODS, "pykan")


def test_targets_cover_each_kind_and_one_to_four_inputs():
    targets = functions.TARGETS.values()
    assert len(targets) >= 8
    assert {target.n_inputs for target in targets} == {1, 2, 3, 4}
    assert {target.kind for target in targets} == {"smooth", "oscillating", "kinked"}
    for target in targets:
        y = target.sample(50, seed=0)[1]
        assert y.shape == (50,)
        assert 0 < y.std() < np.inf


@pytest.mark.parametrize("name", ["runge", "tent"])
def test_the_mlp_has_nearly_the_whole_allowance(name):
    assert 440 < functions.measure("MLP, ReLU", name, quick=True)["parameters"] <= 500


def test_errors_are_on_new_points_in_the_targets_units(monkeypatch):
    def fit_zero(X, y, quick):
        return lambda X: np.zeros(len(X)), 0

    monkeypatch.setitem(functions.METHODS, "mean", fit_zero)
    target = functions.TARGETS["ishigami"]
    errors = target.sample(1000, seed=1)[1] - target.sample(200, seed=0)[1].mean()
    rmse = functions.measure("mean", "ishigami", quick=True)["rmse"]
    assert rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-3)


@pytest.mark.usefixtures("no_pykan")
def test_only_missing_peers_are_run(tmp_path):
    cached = {
        "method": "MLP, ReLU",
        "target": "runge",
        "parameters": 1,
        "rmse": 7.0,
        "seconds": 1.0,
    }
    pd.DataFrame([cached]).to_csv(tmp_path / "peers.csv", index=False)
    rows = functions.peer_results(tmp_path / "peers.csv", ["runge"], quick=True)
    assert (rows[0], rows[1]["method"]) == (cached, "MLP, tanh")
    assert pd.read_csv(tmp_path / "peers.csv").to_dict("records") == rows


@pytest.mark.usefixtures("no_pykan")
def test_quick_run_reports_each_target_and_the_ratios(capsys):
    functions.main(["--quick"])
    printed = capsys.readouterr().out
    assert all(label in printed for label in ("exp-sine", "arches", "Ratio to NestNet"))
