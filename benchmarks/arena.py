"""Rate the defaults and the presets among TabArena's published results, on twenty of its tables.

The tables come from --folder, or else from OpenML (pip install openml; that route is untried). The
folder has index.csv, with each table's `name` and its `categorical` columns joined by "|", and
tables/NAME.csv.gz, with each row's fold as repeat0 to repeat2, the features, and last the target.

The published errors are for repeat 0. Tune on the others, by the ratios of errors.
"""

import time
from pathlib import Path
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks._arena import PUBLISHED, TASKS, Split, error, ratings, read_split
from benchmarks._figures import panels, save_figure
from benchmarks._report import RESULTS, command_line, destination, geometric_mean, print_table
from sknest import NestNetClassifier, NestNetRegressor, presets

SETTINGS = {"fast": presets.fast(), "default": {}, "thorough": presets.thorough()}
CATBOOST = "CAT (default)"
# With the CPU seconds for 1,000 rows on TabArena's machines, where those are at hand.
LANDMARKS = {
    CATBOOST: ("CatBoost, default", 5.9),
    "CAT (tuned + ensemble)": ("CatBoost, tuned and ensembled", None),
    "TABM_GPU (tuned + ensemble)": ("TabM, tuned and ensembled", None),
    "REALMLP_GPU (tuned + ensemble)": ("RealMLP, tuned and ensembled", 2754),
    "TABICLV2 (default)": ("TabICLv2, pretrained", None),
}
KEYS = ["setting", "seed", "table"]


def measure(task: str, split: Split, params: dict[str, Any]) -> dict[str, float]:
    X, y, test = split
    model = (NestNetRegressor if task == "regression" else NestNetClassifier)(**params)
    start = time.process_time()
    model.fit(X[~test], y[~test])
    seconds = time.process_time() - start
    predicted = model.predict(X[test]) if task == "regression" else model.predict_proba(X[test])
    return {"error": error(task, y[test], predicted), "seconds": seconds, "rows": sum(~test)}


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Each run is rated as the one newcomer among the published methods."""
    found = {}
    for run, rows in results.set_index("table").groupby(["setting", "seed"], sort=False):
        elo = ratings(PUBLISHED.loc[rows.index].assign(sknest=rows.error))
        cost = geometric_mean(1000 * rows.seconds / rows.rows)
        found[run] = elo[["sknest", *LANDMARKS]].to_dict() | {"cost": cost}
    return pd.DataFrame(found).T


def report(results: pd.DataFrame, quick: bool) -> None:
    runs = summarise(results)
    ours, theirs = runs.groupby(level=0, sort=False).mean(), runs.mean()
    lines = [
        [name, round(row.sknest), runs.sknest[name].round().astype(int).tolist(), row.cost]
        for name, row in ours.iterrows()
    ]
    lines += [[name, round(theirs[key]), "", cost or ""] for key, (name, cost) in LANDMARKS.items()]
    print_table(["Method", "Elo", "By seed", "CPU seconds for 1,000 rows"], lines)

    figure, (ax,) = panels(1, 1, (7, 4))
    ax.plot(ours.cost, ours.sknest, "o-", color="#2171b5")
    for name, row in ours.iterrows():
        below = {"xytext": (6, -12), "textcoords": "offset points", "color": "#2171b5"}
        ax.annotate(f"sknest, {name}", (row.cost, row.sknest), **below)
    for key, (name, cost) in LANDMARKS.items():
        ax.axhline(theirs[key], color="0.8", linewidth=0.8, zorder=0)
        ax.plot(cost or [], theirs[key] if cost else [], "s", color="0.4")
        place = {"xycoords": ("axes fraction", "data"), "ha": "right", "va": "bottom"}
        ax.annotate(name, (0.93, theirs[key]), color="0.3", fontsize=9, **place)
    ax.set(ymargin=0.1, xscale="log", xlabel="CPU seconds to fit 1,000 rows", ylabel="Elo")
    save_figure(figure, "arena.png", quick)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--folder", type=Path, help="where the tables are")
    parser.add_argument("--settings", nargs="*", choices=SETTINGS, default=list(SETTINGS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--repeat", type=int, choices=range(3), default=0)
    args = parser.parse_args()
    names = ["diabetes", "concrete_compressive_strength"] if args.quick else list(PUBLISHED.index)
    runs = [(setting, seed) for setting in args.settings for seed in args.seeds]

    rows = []
    with threadpool_limits(1):
        NestNetRegressor(max_iter=1).fit([[0], [1]], [0, 1])  # Loads the kernels, untimed.
        for name in names if runs else ():
            split = read_split(name, args.repeat, args.folder)
            for setting, seed in runs:
                params = SETTINGS[setting] | {"random_state": seed, "device": "cpu"}
                figures = measure(
                    TASKS[name], split, params | ({"max_iter": 2} if args.quick else {})
                )
                rows.append(dict(zip(KEYS, (setting, seed, name), strict=True)) | figures)
    results = pd.DataFrame(rows)
    if args.repeat:
        errors = results.pivot_table("error", "table", "setting", sort=False)
        print_table(["Error", *errors], errors.itertuples())
        return

    # Runs that were not asked for keep their earlier figures.
    if (path := destination(RESULTS, "arena.csv", args.quick)).exists():
        results = pd.concat([pd.read_csv(path), results]).drop_duplicates(KEYS, keep="last")
    results = results.sort_values(
        "setting", key=lambda s: s.map(list(SETTINGS).index), kind="stable"
    )
    results.to_csv(path, index=False, float_format="%.6g")
    errors = results.pivot_table("error", "table", "setting", sort=False)
    ratios = errors.div(PUBLISHED.loc[errors.index, CATBOOST], axis=0).round(3)
    print_table(["Error over default CatBoost's", *ratios], ratios.itertuples())
    report(results, args.quick)


if __name__ == "__main__":
    main()
