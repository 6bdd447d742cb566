"""The rating among TabArena's published results."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks._arena import PUBLISHED, ratings


def test_three_wins_in_four_are_worth_what_elos_formula_says():
    errors = pd.DataFrame({"RF (default)": [1.0] * 6, "rival": [0, 0, 0, 0, 1, 2]})
    assert ratings(errors).tolist() == pytest.approx([1000, 1000 + 400 * np.log10(3)], abs=0.01)


def test_a_twin_of_a_published_method_gets_its_rating():
    found = ratings(PUBLISHED.assign(twin=PUBLISHED["CAT (default)"]))
    assert found["twin"] == pytest.approx(found["CAT (default)"], abs=0.01)
    assert 1000 < found["twin"] < found["TABICLV2 (default)"]


def test_a_quick_run_reads_a_folder_and_rates_every_setting(tmp_path):
    rng, names = np.random.default_rng(0), ["diabetes", "concrete_compressive_strength"]
    pd.DataFrame({"name": names, "categorical": ["b", ""]}).to_csv(tmp_path / "index.csv")
    (tmp_path / "tables").mkdir()
    table = pd.DataFrame(
        rng.integers(3, size=(90, 5)), columns=[*(f"repeat{i}" for i in "012"), *"ab"]
    )
    for name, target in zip(names, (table.a > 0, 1e3 * rng.normal(size=90)), strict=True):
        table.assign(target=target).to_csv(tmp_path / f"tables/{name}.csv.gz", index=False)
    command = [
        sys.executable,
        "-m",
        "benchmarks.arena",
        "--quick",
        "--seeds",
        "0",
        "--folder",
        tmp_path,
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all(
        f"| {row}" in done.stdout for row in ("fast", "thorough", "CatBoost, default", *names)
    )
