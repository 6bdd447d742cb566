"""Rate the defaults, presets and students among TabArena's published results, on twenty tables.

The tables come from --folder, or else from OpenML (pip install openml; that route is untried). The
folder has index.csv, with each table's `name` and its `categorical` columns joined by "|", and
tables/NAME.csv.gz, with each row's fold as repeat0 to repeat2, the features, and last the target.

The published errors are for repeat 0. Tune on the others, by the ratios of errors.
"""

import argparse
import time
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks._shared.arena import PUBLISHED, TASKS, ArenaSplit, error, ratings, read_split
from benchmarks._shared.figures import panels, save_figure
from benchmarks._shared.report import (
    QUICK_PARAMS,
    RESULTS,
    command_line,
    destination,
    geometric_mean,
    print_table,
)
from sknest import NestNetClassifier, NestNetRegressor, presets

MIXTURES = {"fast": presets.fast(), "default": {}, "thorough": presets.thorough()}
STUDENTS = {f"student_{budget}": {"max_parameters": budget} for budget in (2000, 10_000)}
SETTINGS = MIXTURES | STUDENTS
CATBOOST = "CAT (default)"
# With the CPU seconds for 1,000 rows on TabArena's machines. The neural networks ran on a GPU.
LANDMARKS = {
    CATBOOST: ("CatBoost, default", 5.9),
    "CAT (tuned + ensemble)": ("CatBoost, tuned and ensembled", None),
    "TABM_GPU (tuned + ensemble)": ("TabM, tuned and ensembled", None),
    "REALMLP_GPU (tuned + ensemble)": ("RealMLP, tuned and ensembled", None),
    "TABICLV2 (default)": ("TabICLv2, pretrained", None),
}
KEYS = ["setting", "seed", "table"]
BLUE = "#2171b5"


def measure(task: str, split: ArenaSplit, params: dict[str, Any]) -> dict[str, float]:
    X, y, is_test = split
    kind = NestNetRegressor if task == "regression" else NestNetClassifier
    model = kind(**params)
    start = time.process_time()
    model.fit(X[~is_test], y[~is_test])
    seconds = time.process_time() - start
    predict = model.predict if task == "regression" else model.predict_proba
    test_error = error(task, y[is_test], predict(X[is_test]))
    return {"error": test_error, "seconds": seconds, "rows": sum(~is_test)}


def measure_all(args: argparse.Namespace) -> pd.DataFrame:
    """Return a row for each table, setting and seed."""
    if not args.settings:
        return pd.DataFrame()
    names = ["diabetes", "concrete_compressive_strength"] if args.quick else list(PUBLISHED.index)
    rows = []
    with threadpool_limits(1):
        for kind in NestNetRegressor, NestNetClassifier:  # This loads the kernels, untimed.
            kind(effort="fast", max_iter=1, max_parameters=100).fit([[0], [1], [2]], [0, 1, 1])
        for name in names:
            split = read_split(name, args.repeat, args.folder)
            for setting, seed in product(args.settings, args.seeds):
                params = SETTINGS[setting] | {"random_state": seed, "device": "cpu"}
                if args.quick:
                    params |= QUICK_PARAMS
                key = {"setting": setting, "seed": seed, "table": name}
                rows.append(key | measure(TASKS[name], split, params))
    return pd.DataFrame(rows)


def update_file(results: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Store the results, and return them with the earlier ones of the runs that were left out."""
    if path.exists():
        results = pd.concat([pd.read_csv(path), results]).drop_duplicates(KEYS, keep="last")
    order = list(SETTINGS)
    results = results.sort_values(
        "setting", key=lambda names: names.map(order.index), kind="stable"
    )
    results.to_csv(path, index=False, float_format="%.6g")
    return results


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Each run is rated as the one newcomer among the published methods."""
    by_run = {}
    for run, rows in results.set_index("table").groupby(["setting", "seed"], sort=False):
        elo = ratings(PUBLISHED.loc[rows.index].assign(sknest=rows.error))
        cost = geometric_mean(1000 * rows.seconds / rows.rows)
        by_run[run] = elo[["sknest", *LANDMARKS]].to_dict() | {"cost": cost}
    return pd.DataFrame(by_run).T


def report(results: pd.DataFrame, quick: bool) -> None:
    runs = summarise(results)
    by_setting = runs.groupby(level=0, sort=False).mean()
    landmark_elo = runs.mean()
    lines = []
    for name, row in by_setting.iterrows():
        by_seed = runs.sknest[name].round().astype(int).tolist()
        lines.append([name, round(row.sknest), by_seed, row.cost])
    for key, (name, cost) in LANDMARKS.items():
        lines.append([name, round(landmark_elo[key]), "", cost or ""])
    print_table(["Method", "Elo", "By seed", "CPU seconds for 1,000 rows"], lines)
    compare_with_default(results)
    draw(by_setting[by_setting.index.isin(MIXTURES)], landmark_elo, quick)


def compare_with_default(results: pd.DataFrame) -> None:
    """Print geometric means over the tables and seeds. A student's teacher is that very default."""
    by_run = results.set_index(KEYS)[["error", "seconds"]]
    if "default" not in by_run.index:
        return
    lines = []
    for setting in results.setting.unique():
        ratios = (by_run.loc[setting] / by_run.loc["default"]).dropna()
        lines.append([setting, *(f"{geometric_mean(ratios[name]):.4f}" for name in ratios)])
    print_table(["Over the default's", "Error", "Time"], lines)


def draw(by_setting: pd.DataFrame, landmark_elo: pd.Series, quick: bool) -> None:
    figure, (ax,) = panels(1, 1, (7, 4))
    ax.plot(by_setting.cost, by_setting.sknest, "o-", color=BLUE)
    for name, row in by_setting.iterrows():
        below = {"xytext": (6, -12), "textcoords": "offset points", "color": BLUE}
        ax.annotate(f"sknest, {name}", (row.cost, row.sknest), **below)
    for key, (name, cost) in LANDMARKS.items():
        elo = landmark_elo[key]
        ax.axhline(elo, color="0.8", linewidth=0.8, zorder=0)
        if cost:
            ax.plot(cost, elo, "s", color="0.4")
        place = {"xycoords": ("axes fraction", "data"), "ha": "right", "va": "bottom"}
        ax.annotate(name, (0.93, elo), color="0.3", fontsize=9, **place)
    ax.set(ymargin=0.1, xscale="log", xlabel="CPU seconds to fit 1,000 rows", ylabel="Elo")
    save_figure(figure, "arena.png", quick)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--folder", type=Path, help="where the tables are")
    parser.add_argument("--settings", nargs="*", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--repeat", type=int, choices=range(3), default=0)
    args = parser.parse_args()

    results = measure_all(args)
    if args.repeat:
        errors = results.pivot_table("error", "table", "setting", sort=False)
        print_table(["Error", *errors], errors.itertuples())
        compare_with_default(results)
        return

    results = update_file(results, destination(RESULTS, "arena.csv", args.quick))
    errors = results.pivot_table("error", "table", "setting", sort=False)
    ratios = errors.div(PUBLISHED.loc[errors.index, CATBOOST], axis=0).round(3)
    print_table(["Error over default CatBoost's", *ratios], ratios.itertuples())
    report(results, args.quick)


if __name__ == "__main__":
    main()
