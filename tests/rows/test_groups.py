"""Rows that belong together are held out together."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_array_equal
from sklearn.model_selection import GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch.callbacks import Callback

from sknest._rows.encoded_data import EncodedData
from sknest._rows.folds import draw_folds
from tests.small import classifier, regressor

rng = np.random.default_rng(0)
PEOPLE = rng.permutation(300) % 60
X, y = rng.normal(size=(60, 8))[PEOPLE], rng.normal(size=60)[PEOPLE]  # Only memory helps.
HOLDING = {"early_stopping": True, "n_estimators": 2, "max_iter": 10}


class Sides(Callback):
    def on_epoch_begin(self, net, dataset_train, dataset_valid, **kwargs):
        net.history.record("sides", (dataset_train.index, dataset_valid.index))


@pytest.mark.filterwarnings("ignore:No rows can be held out")
@pytest.mark.parametrize("seed", range(30))
def test_no_group_lies_on_both_sides_and_every_class_is_trained_on(seed):
    rng = np.random.default_rng(seed)
    drawn = np.append([-1], rng.geometric(rng.uniform(0.02, 0.6), rng.integers(1, 200)))
    groups = np.unique(drawn, return_inverse=True)[1]
    classes = (groups if seed % 2 else rng.permutation(groups)) % 4
    data = EncodedData(classes[:, None], classes[:, None], np.ones(len(groups)), groups)
    for train, valid in draw_folds(data, True, 4, rng.uniform(0.05, 0.5), seed):
        held = valid.index if valid else []
        assert not set(groups[train.index]) & set(groups[held])
        assert sorted([*train.index, *held]) == list(range(len(groups)))
        assert set(classes[train.index]) == set(classes)


@pytest.mark.parametrize(("estimator", "target"), [(regressor, y), (classifier, y > 0)])
def test_each_member_holds_out_its_own_whole_groups(estimator, target):
    kept = np.arange(300) % 7 > 0
    model = estimator(**HOLDING, skorch_callbacks=[Sides()]).fit(X, target, kept, groups=PEOPLE)
    sides = [[set(PEOPLE[kept][rows]) for rows in net.history[0, "sides"]] for net in model.nets_]
    assert all(len(held) in (11, 12, 13) and not held & train for train, held in sides)
    assert not sides[0][1] & sides[1][1]


def test_memory_of_a_person_no_longer_passes_for_skill():
    visits = X + np.random.default_rng(1).normal(0, 0.01, X.shape)
    assert max(regressor(**HOLDING).fit(visits, y).validation_scores_) > 0.5
    assert max(regressor(**HOLDING).fit(visits, y, groups=PEOPLE).validation_scores_) < 0.2


def test_no_row_reads_the_statistics_of_its_own_group():
    model = regressor(categorical_features=[0], target_statistics=True)
    assert model.fit(PEOPLE[:, None], y).loss_curve_[-1] < 0.1
    assert model.fit(PEOPLE[:, None], y, groups=PEOPLE).loss_curve_[-1] > 0.35


def test_the_type_of_the_labels_does_not_matter():
    expected, names = regressor(**HOLDING).fit(X, y, groups=PEOPLE).predict(X), PEOPLE.astype(str)
    days = pd.to_datetime(PEOPLE, unit="D")
    for groups in names.tolist(), pd.Categorical(names), PEOPLE[:, None] / 7, days, PEOPLE + 2**60:
        assert_array_equal(regressor(**HOLDING).fit(X, y, groups=groups).predict(X), expected)


def test_groups_are_routed_through_a_pipeline_when_asked_for():
    def best_score(net):
        options = {"params": {"groups": PEOPLE}, "cv": GroupKFold(2), "return_estimator": True}
        found = cross_validate(make_pipeline(StandardScaler(), net), X, y, **options)
        return max(found["estimator"][0][-1].validation_scores_)

    with sklearn.config_context(enable_metadata_routing=True):
        assert best_score(regressor(**HOLDING).set_fit_request(groups=True)) < 0.3
        assert best_score(regressor(**HOLDING)) > 0.5


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (PEOPLE[1:], r"shape \(300,\); got \(299,\)"),
        (np.c_[PEOPLE, PEOPLE], "Join several columns"),
        (np.where(PEOPLE == 3, np.nan, PEOPLE), "missing labels"),
        ([None, *map(str, PEOPLE[1:])], "missing labels"),
        (0 * PEOPLE, "at least 2; got 1"),
    ],
)
def test_bad_groups_are_refused(groups, message):
    with pytest.raises(ValueError, match=message):
        regressor(**HOLDING).fit(X, y, groups=groups)


def test_groups_in_another_order_than_x_warn():
    with pytest.warns(UserWarning, match="groups"):
        regressor(**HOLDING).fit(pd.DataFrame(X), y, groups=pd.Series(PEOPLE).sort_values())


def test_a_group_for_each_class_warns_that_nothing_is_held_out():
    labels = np.arange(60) % 2
    model = classifier(early_stopping=True, max_iter=1)
    with pytest.warns(UserWarning, match="each class lies in one group"):
        model.fit(labels[:, None], labels, groups=labels)
