"""Target statistics: no row sees its own target, and no member its held-out rows."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skorch.callbacks import Callback

from sknest._model.parts import statistics
from sknest._model.parts.statistics import LevelStatistics
from sknest._rows.encoded_data import EncodedData
from sknest._rows.subset import RowSubset
from sknest._training.crossfit import with_statistics
from tests.small import LBFGS, classifier, regressor

OPTIONS = {"target_statistics": True, "categorical_features": [0, 1], "max_iter": 2}
rng = np.random.default_rng(0)
X = np.c_[rng.integers(60, size=(900, 2)), rng.normal(size=900)]
y = rng.normal(size=60)[X[:, 0].astype(int)] + rng.normal(0, 0.3, 900)
TASKS = {
    "values": (regressor, y),
    "two targets": (regressor, np.c_[y, X[:, 2]]),
    "two classes": (classifier, y > 0),
    "three classes": (classifier, np.digitize(y, [-0.5, 0.5])),
    "labels": (classifier, np.c_[y > 0, y > 1].astype(int)),
}


class KeepData(Callback):
    def on_train_begin(self, net, X, y):
        net.seen = X


def table_of(model):
    return model.nets_[0].module_.statistics.table.numpy().copy()


@pytest.mark.parametrize("task", TASKS)
def test_a_target_reaches_other_training_rows_and_no_more(task):
    make, target = TASKS[task]
    net = make(**OPTIONS, skorch_callbacks=[KeepData()]).fit(X, target).nets_[0]
    data, width = net.seen.data, net.architecture.find(LevelStatistics).n_columns

    def values(changed_rows):
        new = data.y.copy()
        new[changed_rows] = np.where(new[changed_rows] == 0, 1, 0)
        given = EncodedData(data.X[:, :width], new, data.weight)
        rows = RowSubset(given, np.arange(700)), RowSubset(given, np.arange(700, 900))
        return with_statistics(copy.deepcopy(net), *rows)[0].data.X

    before = values([])
    assert_array_equal(values(np.arange(700, 900)), before)  # The held-out rows.
    for row in 0, 123, 699:
        after = values([row])
        assert_array_equal(after[row], before[row])
        shares_a_level = (X[:, :2] == X[row, :2]).any(axis=1)
        assert (after != before).any(axis=1)[shares_a_level].mean() > 0.5
        assert_array_equal(after[~shares_a_level], before[~shares_a_level])


def test_the_table_holds_each_levels_shrunken_weighted_mean_and_count():
    weight = np.random.default_rng(1).uniform(0.5, 1.5, len(y))
    model = regressor(**OPTIONS).fit(X, y, weight)
    weight /= weight.mean()
    centred = y - np.average(y, weights=weight)
    scaled = centred / np.sqrt(np.average(centred**2, weights=weight))
    sums = pd.DataFrame({"y": weight * scaled, "n": weight}).groupby(X[:, 0]).sum()
    sums = sums.loc[model.categories_[0]]
    found = table_of(model)[:61]
    assert_allclose(found[:, 0], [0, *(2 * sums.y / (sums.n + 4))], atol=1e-5)
    assert_allclose(np.exp(2 * (found[1:, 1] - found[0, 1])), sums.n + 1, rtol=1e-4)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("given", [False, True])
def test_the_engines_agree_and_validation_sees_what_prediction_does(task, given):
    make, target = TASKS[task]
    valid = {"X_val": X[700:], "y_val": target[700:]} if given else {}
    fast, plain = (
        make(**OPTIONS, engine=engine, early_stopping=True).fit(X[:700], target[:700], **valid)
        for engine in ("compiled", "torch")
    )
    assert_allclose(fast.validation_loss_curve_, plain.validation_loss_curve_, rtol=1e-3)
    if given:
        best = np.argmin(fast.validation_loss_curve_)
        assert fast.score(X[700:], target[700:]) == pytest.approx(
            fast.validation_scores_[best], 1e-4
        )


def test_levels_that_say_nothing_are_not_memorised():
    noise = np.random.default_rng(1).normal(size=1800)
    ids = np.random.default_rng(2).integers(400, size=(1800, 2))
    model = regressor(**OPTIONS | {"max_iter": 10}).fit(ids[:1200], noise[:1200])
    assert model.loss_curve_[-1] > 0.48
    assert model.score(ids[1200:], noise[1200:]) > -0.03


def test_an_effect_of_two_columns_together_is_found():
    rng = np.random.default_rng(0)
    ids = rng.integers(40, size=(12_000, 2))
    target = rng.normal(size=(40, 40))[ids[:, 0], ids[:, 1]]
    model = regressor(**OPTIONS | {"max_iter": 3}).fit(ids[1000:], target[1000:])
    assert model.score(ids[:1000], target[:1000]) > 0.85


def test_further_training_renews_only_the_levels_that_it_knows_as_well():
    model = regressor(**OPTIONS, warm_start=True).fit(X, y)
    before, rows = table_of(model), (X[:, 0] < 30) | (np.arange(900) < 100)
    assert_array_equal(table_of(model.partial_fit(X[:1], y[:1])), before)
    assert_array_equal(table_of(model.fit(X, y)), before)
    changed = (table_of(model.fit(X[rows], -y[rows])) != before)[1:61, 0]
    assert_array_equal(changed, np.array(model.categories_[0]) < 30)


def test_the_same_rows_are_cross_fitted_again_and_a_few_new_ones_read_the_table():
    model = regressor(**OPTIONS, skorch_callbacks=[KeepData()]).fit(X[:850], y[:850])
    first, score = model.nets_[0].seen.X, model.score(X[850:], y[850:])
    assert_array_equal(model.partial_fit(X[:850], y[:850]).nets_[0].seen.X, first)
    later = model.partial_fit(X[850:860], y[850:860]).nets_[0].seen.X
    assert_array_equal(later[:, 4:6], table_of(model)[later[:, 1].astype(int)])
    assert model.score(X[850:], y[850:]) > score - 0.02


def test_what_cannot_have_statistics_is_refused_by_name():
    with pytest.raises(ValueError, match=r"target_statistics=True .* must begin with fit"):
        regressor(**OPTIONS).partial_fit(X, y)
    with pytest.raises(ValueError, match="target_statistics=True needs at most 10 classes"):
        classifier(**OPTIONS).fit(X, np.arange(900) % 11)
    with pytest.raises(ValueError, match='target_statistics=True needs a solver other than "lm"'):
        regressor(**OPTIONS | LBFGS | {"solver": "lm"}).fit(X, y)


def test_what_the_statistics_have_no_room_for_is_embedded(monkeypatch):
    monkeypatch.setattr(statistics, "_MAX_TABLE_CELLS", 150)
    cramped = regressor(**OPTIONS).fit(X, y).nets_[0].module_
    assert (cramped.statistics.table.shape, len(cramped.embeddings)) == ((61, 2), 1)
