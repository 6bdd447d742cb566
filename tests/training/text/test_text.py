"""Columns of text: which are found, what they predict, and the features that they meet."""

import copy
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

import sknest
from sknest._data.table import Table
from sknest._data.text.pieces import MAX_CHARACTERS
from sknest._training.text.learn import with_text
from sknest._training.text.rows import TextRows
from sknest.plot import FeatureActivationDisplay
from tests.training.text.staff import (
    PAY,
    QUICK,
    UNSEEN,
    assert_places_unseen_titles,
    fit,
    kinds,
    random_words,
    staff,
    with_titles,
)


@pytest.fixture(scope="module")
def model():
    return fit(*staff())


# What is read as text.


def test_an_unseen_string_is_placed_by_its_words(model):
    assert kinds(model) == ["number", "text"]
    assert_places_unseen_titles(model)


def test_many_unseen_strings_draw_no_warning(model):
    assert np.ptp(model.predict(with_titles(UNSEEN * 20))) > 3


def test_without_text_unseen_strings_count_alike():
    plain = fit(*staff(), text_features=None, max_iter=1)
    assert kinds(plain) == ["number", "category"]
    assert np.ptp(plain.predict(with_titles(UNSEEN))) == 0


def test_a_column_of_unique_names_is_kept(frame):
    X, y = staff()
    X["title"] += " " + pd.Series(random_words(np.random.default_rng(0), len(y), 1))
    unique = fit(frame(X), y)
    assert kinds(unique) == ["number", "text"]
    assert not unique.categories_
    assert unique.score(frame(X), y) > 0.9


@pytest.mark.parametrize("form", ["uuid", "serial", "file", "email", "letters", "names"])
def test_identifiers_and_useless_names_change_nothing_even_in_a_sorted_table(form):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": np.sort(rng.normal(size=300))})
    y = np.arange(300) / 100 + rng.normal(0, 0.1, 300)
    cells = {
        "uuid": [str(uuid.UUID(bytes=rng.bytes(16))) for _ in y],
        "serial": [f"customer order {i:05}" for i in range(300)],
        "file": [f"{'cat' if i < 150 else 'dog'}_{i}.jpg" for i in range(300)],
        "email": [f"user{i}@example.org" for i in range(300)],
        "letters": random_words(rng, 300, 1),
        "names": random_words(rng, 300),
    }[form]
    X["x"] = rng.permutation(X["x"])
    with_key = fit(X.assign(key=cells), y, max_iter=2)
    assert kinds(with_key) == ["number", "ignored"]
    assert_array_equal(with_key.predict(X.assign(key=cells)), fit(X, y, max_iter=2).predict(X))


def test_text_is_found_though_another_column_drowns_it():
    X, y = staff()
    assert kinds(fit(X, y + 20 * X["years"], max_iter=1)) == ["number", "text"]


@pytest.mark.parametrize(
    ("places", "form"),
    [
        ("武汉市 南京市 西湖区 文化路 人民路 长江街 中山路 北京市", "{}{}{}号"),
        ("पीला साड़ी रांची नीला कुर्ता दिल्ली पटना मोज़े", "{} {} {}"),
        ("القاهرة دمشق بغداد تونس عمان الرباط بيروت مسقط", "{} {} {}"),
        ("Main Clay Park Elm Broad Summer West Ann", "{2} {0} {1} St"),
    ],
    ids=["Chinese", "Hindi", "Arabic", "street"],
)
def test_addresses_are_found_in_any_script(places, form):
    rng = np.random.default_rng(0)
    words = places.split()
    chosen = rng.integers(8, size=(300, 2))
    cells = [form.format(words[i], words[j], rng.integers(1, 999)) for i, j in chosen]
    assert kinds(fit(pd.DataFrame({"a": cells}), chosen.sum(axis=1), max_iter=1)) == ["text"]


def test_text_is_found_beside_a_huge_target():
    X, y = staff(150)
    X.loc[150] = 5.0, "Owner"
    assert kinds(fit(X, np.append(y, y[:120].sum()), max_iter=1))[1] == "text"


def test_text_is_found_under_weights_of_any_size():
    X, y = staff()
    weight = np.where(np.arange(400) % 4, 1e200, 1e-200)
    assert kinds(sknest.NestNetRegressor(**QUICK).fit(X, y, weight))[1] == "text"


def test_a_category_dtype_and_a_listed_category_stay_so_unless_they_are_named_as_text():
    X, y = staff()
    declared = X.astype({"title": "category"})
    assert kinds(fit(declared, y, max_iter=1))[1] == "category"
    assert kinds(fit(X, y, max_iter=1, categorical_features=["title"]))[1] == "category"
    for named in ["title"], [1], [False, True]:
        assert kinds(fit(declared, y, max_iter=1, text_features=named))[1] == "text"


def test_named_codes_are_read_alike_as_text_integers_and_floats():
    codes = np.random.default_rng(0).integers(10_000, 100_000, 300)
    X = pd.DataFrame({"zip": codes.astype(str)})
    named = fit(X, codes // 10_000 % 2, text_features=["zip"], max_iter=2)
    for dtype in int, float:
        assert_array_equal(named.predict(X.astype(dtype)), named.predict(X))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"text_features": ["job"]}, "text_features lists 'job', which is not a column"),
        ({"text_features": [True]}, "mask in text_features needs 2 entries"),
        ({"text_features": "title"}, "text_features"),
        ({"text_features": [1], "categorical_features": [1]}, "'title' is in both"),
        ({"text_features": [1], "categorical_features": None}, "cannot go with"),
        ({"text_features": [1], "monotonic_cst": {"title": 1}}, "takes numbers and dates"),
    ],
)
def test_a_wrong_choice_of_columns_is_refused(params, message):
    with pytest.raises(ValueError, match=message):
        fit(*staff(), **params)


def test_a_sparse_table_has_no_text():
    with pytest.raises(ValueError, match="sparse X cannot have"):
        fit(sparse.eye_array(60).tocsr(), np.arange(60), text_features=[0])


@pytest.mark.parametrize("cells", [[None] * 60, list(map(chr, range(0x4E00, 0x4E3C)))])
def test_a_named_column_with_nothing_to_learn_draws_a_warning(cells):
    X, y = staff(60)
    with pytest.warns(UserWarning, match="'title' is in text_features, but no piece"):
        assert kinds(fit(X.assign(title=cells), y, text_features=[1], max_iter=1))[1] == "ignored"


# How a cell is read.


def test_case_spaces_and_the_kind_of_gap_make_no_difference(model):
    spellings = ["senior tax attorney", " Senior  TAX\tattorney ", "\uff53enior tax attorney"]
    spellings.append(b"senior tax attorney")
    assert np.ptp(model.predict(with_titles(spellings))) == 0
    assert np.ptp(model.predict(with_titles([None, np.nan, pd.NA, "", " "]))) == 0


def test_a_row_is_predicted_alike_alone_in_a_dict_and_among_others(model):
    X = with_titles([*UNSEEN, None, "???", "日本語", "a\0b", "\ud800"])
    alone = [model.predict([row])[0] for row in X.to_dict("records")]
    assert_allclose(alone, model.predict(X), atol=1e-9)


def test_only_the_start_of_a_long_cell_is_read(model):
    start = "tax " * (MAX_CHARACTERS // 4)
    assert np.ptp(model.predict(with_titles([start + "cashier", start + "attorney" * 10**5]))) == 0


def test_a_long_cell_among_short_ones_stays_near_the_training_range(model):
    (prediction,) = model.predict(with_titles(["senior tax attorney " * 400]))
    assert abs(prediction - PAY["senior tax attorney"] - 1) < 1.5


# Accuracy and leaks.


def test_text_alone_matches_ridge_on_tf_idf():
    rng = np.random.default_rng(0)
    words = np.array(random_words(rng, 300, 1))
    chosen = rng.integers(300, size=(2000, 5))
    X = pd.DataFrame({"text": [" ".join(row) for row in words[chosen]]})
    y = rng.normal(size=300)[chosen].sum(axis=1) + rng.normal(0, 0.5, 2000)
    ridge = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)), Ridge())
    expected = ridge.fit(X["text"][:1500], y[:1500]).score(X["text"][1500:], y[1500:])
    assert fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > expected - 0.01


def test_each_of_many_classes_is_recognised():
    rng = np.random.default_rng(0)
    y = rng.integers(25, size=800)
    names = np.array(random_words(rng, 25, 1))
    X = pd.DataFrame({"text": np.char.add(names[y], [" " + w for w in random_words(rng, 800)])})
    classifier = sknest.NestNetClassifier(**QUICK).fit(X[:600], y[:600])
    assert classifier.score(X[600:], y[600:]) > 0.95


@pytest.mark.parametrize("case", ["distinct", "copies", "groups", "warm start"])
def test_no_score_has_seen_its_own_target(case):
    """The words are noise, so any skill on the held-out rows would be a leak."""
    rng = np.random.default_rng(0)
    n_repeats = 4 if case in ("copies", "groups") else 1
    texts = np.repeat(random_words(rng, 300, 6), n_repeats)
    y = rng.normal(size=300).repeat(n_repeats)
    options = {}
    if case == "groups":
        texts = np.char.add(texts, [" " + word for word in random_words(rng, len(y), 1)])
        y += rng.normal(0, 0.1, len(y))
        options["groups"] = np.arange(300).repeat(n_repeats)
    X = pd.DataFrame({"text": texts})
    noisy = sknest.NestNetRegressor(**QUICK, text_features=[0], warm_start=case == "warm start")
    noisy.fit(X, y, **options)
    if case == "warm start":
        noisy.fit(X, y)
    assert max(noisy.validation_scores_) < 0.1


def test_no_score_gives_away_the_mean_of_its_own_group(model):
    X, _ = staff()
    rng = np.random.default_rng(0)
    groups = rng.integers(6, size=400)
    correlations = []
    for means in rng.normal(size=(20, 6)):
        y = means[groups] + rng.normal(0, 0.1, 400)
        table = Table(X)
        training = TextRows(table, slice(None), y[:, None].copy, np.ones(400), groups=groups)
        params = {"text_features": [1], "max_parameters": None}
        with_text(model._store.encoder, training, params, has_scores=True)
        correlations.append(np.corrcoef(table.encoded_text[1][:, 0], y)[0, 1])
    assert abs(np.mean(correlations)) < 0.1


@pytest.mark.parametrize("n_copies", [1, 5])
def test_no_piece_of_fewer_than_three_different_rows_is_stored(n_copies, tmp_path):
    X, y = staff()
    X.loc[:1, "title"] = "zyxw clerk"
    X.loc[2:4, "title"] = ["qqvv clerk", "qqvv driver", "qqvv cashier"]
    rows = np.arange(len(y)).repeat(n_copies)
    fitted = fit(X.iloc[rows], y[rows], max_iter=1)
    (projection,) = fitted._store.encoder.text.projections
    assert " qqvv " in projection.pieces
    assert not any("z" in piece or "w" in piece for piece in projection.pieces)
    sknest.save(fitted, tmp_path / "model")
    assert b"zyxw" not in (tmp_path / "model").read_bytes()


def test_rows_of_no_weight_count_for_nothing():
    X, y = staff()
    weight = np.arange(400) < 300
    weighted = sknest.NestNetRegressor(**QUICK).fit(X, np.where(weight, y, 99), weight * 1.0)
    assert_allclose(weighted.predict(X), fit(X[:300], y[:300]).predict(X), atol=1e-9)


# The features that text meets.


def test_a_stored_model_predicts_alike_without_torch(model, tmp_path):
    sknest.save(model, tmp_path / "model")
    rows = with_titles(UNSEEN).to_dict("records")
    code = f"""
import sys, sknest
predictions = sknest.load(sys.argv[1]).predict({rows})
assert predictions.tolist() == {model.predict(rows).tolist()}
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "model"], check=True)


def test_the_exports_and_the_module_are_refused_with_the_way_out(model, tmp_path):
    message = "'title' is read as text.*text_features=None"
    for write in sknest.to_onnx, sknest.to_c:
        with pytest.raises(ValueError, match=message):
            write(model, tmp_path / "model")
    with pytest.raises(ValueError, match=message):
        _ = model.module_
    assert not list(tmp_path.iterdir())


def test_explanations_and_importances_are_for_the_whole_column(model):
    X, _ = staff(20, seed=1)
    assert model.feature_importances_.shape == (2,)
    assert model.feature_importances_[1] > 0.6
    expected = sknest.explain(make_pipeline(model), X[:3], X[3:]).values
    assert_allclose(sknest.explain(model, X[:3], X[3:]).values, expected, atol=1e-6)


def test_intervals_cover_seen_and_unseen_strings():
    fitted = fit(*staff(1000))
    X, y = staff(500, seed=1)
    low, high = fitted.predict_interval(X).T
    assert 0.83 < np.mean((low <= y) & (y <= high)) < 0.97
    low, high = fitted.predict_interval(with_titles(UNSEEN)).T
    truth = np.array([PAY[title] + 1 for title in UNSEEN])
    assert ((low < truth) & (truth < high)).all()


def test_a_stream_and_a_few_later_rows_keep_reading_text(model):
    X, y = staff()
    streamed = sknest.NestNetRegressor(random_state=0)
    for _ in range(30):
        streamed.partial_fit(X, y)
    assert_places_unseen_titles(streamed, tolerance=1.2)
    assert_places_unseen_titles(copy.deepcopy(model).partial_fit(X[:20], y[:20]), tolerance=1)


def test_a_large_batch_of_high_targets_does_not_erase_the_scores(model):
    X, y = staff(2000, seed=1)
    highest = y.argsort()[-450:]
    updated = copy.deepcopy(model).partial_fit(X.iloc[highest], y[highest])
    assert updated.score(X, y) > 0.93


def test_a_warm_start_on_more_rows_learns_their_words_anew():
    X, y = staff(2000, seed=1)
    y = y + 3 * X["title"].str.contains("harbour")
    warm = fit(*staff(), warm_start=True)
    (before,) = warm.predict(with_titles(["harbour"]))
    (after,) = warm.fit(X, y).predict(with_titles(["harbour"]))
    assert after > before + 2


def test_a_later_call_stores_no_rare_string(model):
    X, y = staff(50, seed=1)
    X.loc[:1, "title"] = "zyxw clerk"
    assert "zyxw clerk" not in copy.deepcopy(model).partial_fit(X, y).categories_[1]


def test_the_display_of_activations_says_that_text_has_none():
    X, y = staff()
    alone = fit(X[["title"]], y, max_iter=1)
    with pytest.raises(ValueError, match="feature activations"):
        FeatureActivationDisplay.from_estimator(alone, X[["title"]])


def test_a_warm_start_cannot_change_the_columns(model):
    changed = copy.deepcopy(model).set_params(warm_start=True, text_features=None)
    with pytest.raises(ValueError, match="text_features has changed"):
        changed.fit(*staff())
