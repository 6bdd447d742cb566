"""The ridge regression and the weights of pieces, against scikit-learn's."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from sknest._data.text.pieces import pieces_of
from sknest._training.text import ridge
from sknest._training.text.vocabulary import Vocabulary


def test_each_fold_and_the_whole_are_ridge_regressions_on_their_rows(monkeypatch):
    monkeypatch.setattr(ridge, "_TOLERANCE", 1e-6)
    rng = np.random.default_rng(0)
    vectors = sparse.csr_array(rng.random((30, 12)) * (rng.random((30, 12)) < 0.3))
    indices = rng.integers(30, size=100)
    folds = rng.integers(3, size=100)
    weight = rng.uniform(0.5, 1.5, 100)
    y = rng.normal(size=(100, 2))
    found = ridge.FoldedRidge(vectors, indices, folds, weight).fit(y.T, penalty=0.7)

    X = vectors.toarray()[indices]

    def oracle(rows):
        centred = y[rows] - np.average(y[rows], axis=0, weights=weight[rows])
        return Ridge(0.7, fit_intercept=False).fit(X[rows], centred, weight[rows])

    assert_allclose(found.coefficients, oracle(slice(None)).coef_.T, atol=1e-4)
    for fold in range(3):
        kept = folds != fold
        expected = oracle(kept).predict(X[~kept])
        assert_allclose(found.held_out[~kept], expected, atol=1e-4)


def test_counting_through_words_gives_the_tf_idf_of_the_pieces():
    rng = np.random.default_rng(0)
    words = ["a", "tax", "taxes", "attorney", "clerk", "é"]
    strings = [" ".join(rng.choice(words, rng.integers(5))) for _ in range(40)] + ["rare"]
    vocabulary = Vocabulary.learn(strings, np.ones(len(strings)))

    oracle = TfidfVectorizer(
        analyzer=lambda string: [piece for word in string.split() for piece in pieces_of(word)],
        min_df=3,
        sublinear_tf=True,
    )
    expected = oracle.fit_transform(strings).toarray()
    assert vocabulary.pieces == oracle.get_feature_names_out().tolist()
    assert_allclose(vocabulary.vectors.toarray(), expected, atol=1e-7)
