"""Tell whether a column of strings is text whose pieces help to predict y."""

import re
import string

import numpy as np

from sknest._data.columns.base import FEW_VALUES
from sknest._data.derived import MIN_ROWS
from sknest._training.text.ridge import FoldedRidge
from sknest._training.text.vocabulary import Vocabulary

_PUNCTUATION = re.escape(string.punctuation)
_LETTER_OR_DIGIT = re.compile(rf"[^\s{_PUNCTUATION}]")  # With the vowel signs of Indian scripts.
_CODE = re.compile(r"(?<![a-z])[a-z]*+\d[a-z\d]*")  # Such as "a3f9", whose letters are no word.
_WORD = re.compile(rf"[^\s\d{_PUNCTUATION}]{{2,}}")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]{3}")  # Thai, Lao, Japanese and Chinese.
_MIN_WORD_SHARE = 1 / 3  # Of the letters and digits.
_MIN_PHRASES = 5  # Identifiers such as "order-0012" have the same few words throughout.
_MIN_SINGLE_SHARE = 0.05  # Of the rows, those with a string that no other has.

# The two tests look at no more than this.
_MAX_STRINGS = 3000
_MAX_CHARACTERS = 300
_N_FOLDS = 5
_PENALTY = 1.0
_MIN_Z_SCORE = 2.5


def looks_like_text(strings: list[str], n_rows: np.ndarray) -> bool:
    """Tell whether these strings, with so many rows each, are words that new rows will recombine.

    That is so if they have several words each, or if many come only once.
    """
    if len(strings) <= FEW_VALUES:
        return False
    sample = [strings[index][:_MAX_CHARACTERS] for index in _draw(len(strings))]
    words = [_words(cell) for cell in sample]
    n_in_words = sum(len(word) for own_words in words for word in own_words)
    if n_in_words < _MIN_WORD_SHARE * len(_LETTER_OR_DIGIT.findall("".join(sample))):
        return False
    if len(set(map(tuple, words))) < _MIN_PHRASES:
        return False
    are_phrases = [len(own) > 1 or bool(_UNSPACED.search("".join(own))) for own in words]
    has_many_singles = np.count_nonzero(n_rows == 1) >= _MIN_SINGLE_SHARE * n_rows.sum()
    return bool(np.mean(are_phrases) >= 0.5 or has_many_singles)


def words_predict(
    strings: list[str], indices: np.ndarray, targets: np.ndarray, weight: np.ndarray
) -> bool:
    """Tell whether the words of a string predict its rows' targets, from other strings alone.

    ``indices`` has each row's string, and ``targets`` is (n_targets, n_rows). Digits are left out,
    as those of a serial number would predict a table that is sorted by y.
    """
    drawn = _draw(len(strings))
    phrases = [" ".join(_words(strings[index][:_MAX_CHARACTERS])) for index in drawn]
    vocabulary = Vocabulary.learn(phrases, np.ones(len(drawn)))
    if vocabulary is None:
        return False

    string_weights = np.bincount(indices, weight)
    means = np.array(
        [(np.bincount(indices, weight * row) / string_weights)[drawn] for row in targets]
    )
    # One or two outliers would hide any effect.
    ends = np.sort(means, axis=1)[:, [MIN_ROWS - 1, -MIN_ROWS]]
    means = means.clip(ends[:, :1], ends[:, 1:])
    means -= means.mean(axis=1, keepdims=True)
    each = np.arange(len(drawn))
    ridge = FoldedRidge(vocabulary.vectors, each, each % _N_FOLDS, np.ones(len(drawn)))
    predictions = ridge.fit(means, _PENALTY).held_out.T

    # Two strings help to predict each other, which doubles the variance of the sum by chance.
    variance = 2 * ((predictions**2).mean(axis=1) * (means**2).sum(axis=1)).sum()
    return bool((predictions * means).sum() > _MIN_Z_SCORE * np.sqrt(variance))


def _words(cell: str) -> list[str]:
    return _WORD.findall(_CODE.sub(" ", cell))


def _draw(n_strings: int) -> list[int]:
    return np.random.default_rng(0).permutation(n_strings)[:_MAX_STRINGS].tolist()
