"""The rating among TabArena's published results."""

import numpy as np
import pandas as pd
import pytest

from benchmarks._shared.arena import PUBLISHED, ratings
from tests.processes import run_module


def test_three_wins_in_four_are_worth_what_elos_formula_says():
    errors = pd.DataFrame({"RF (default)": [1.0] * 6, "rival": [0, 0, 0, 0, 1, 2]})
    assert ratings(errors).tolist() == pytest.approx([1000, 1000 + 400 * np.log10(3)], abs=0.01)


def test_a_twin_of_a_published_method_gets_its_rating():
    elo = ratings(PUBLISHED.assign(twin=PUBLISHED["CAT (default)"]))
    assert elo["twin"] == pytest.approx(elo["CAT (default)"], abs=0.01)
    assert 1000 < elo["twin"] < elo["TABICLV2 (default)"]


def test_a_quick_run_reads_a_folder_and_rates_every_setting(tmp_path):
    rng = np.random.default_rng(0)
    names = ["diabetes", "concrete_compressive_strength"]
    pd.DataFrame({"name": names, "categorical": ["b", ""]}).to_csv(tmp_path / "index.csv")
    (tmp_path / "tables").mkdir()
    columns = ["repeat0", "repeat1", "repeat2", "a", "b"]
    table = pd.DataFrame(rng.integers(3, size=(90, 5)), columns=columns)
    for name, target in zip(names, (table.a > 0, 1e3 * rng.normal(size=90)), strict=True):
        table.assign(target=target).to_csv(tmp_path / f"tables/{name}.csv.gz", index=False)
    printed = run_module("benchmarks.arena", "--quick", "--seeds", 0, "--folder", tmp_path)
    for row in "fast", "thorough", "student_2000", "CatBoost, default", *names:
        assert f"| {row}" in printed
