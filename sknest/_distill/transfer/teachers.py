"""The kinds of teacher: two for sknest's own ensembles, and one for any other estimator."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse

from sknest._data.columns.numbers import Numbers
from sknest._data.derived import DerivedCodes
from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._distill.transfer.answers import Answers
from sknest._distill.transfer.raw_rows import RawRows
from sknest._distill.transfer.synthetic_rows import SyntheticRows
from sknest._model.architecture import CHUNK_CELLS
from sknest._model.ensemble import Ensemble
from sknest._model.targets import Targets
from sknest._utils.progress import blocks

# Logits are divided by this, so that the student also orders the rows of which the teacher is sure.
_TEMPERATURE = 2.0
_UNKNOWN_SHARE = 0.02  # Of the synthetic rows, those in which a level is made unknown.


class LabelledRows(NamedTuple):
    X: Any  # As the teacher's `encoder` gives them.
    outputs: np.ndarray  # The teacher's: logits, or scaled targets before their link.


class Teacher(Protocol):
    encoder: Encoder  # How the student reads a table before it is pruned.
    temperature: float  # For a classifier.
    takes_new_strings: bool  # In the columns of text.

    def label_real(self, X: Any, indices: np.ndarray) -> np.ndarray:
        """Return the outputs for the real rows with these indices, which X holds encoded."""

    def label_synthetic(self, rows: SyntheticRows, rng: np.random.Generator) -> LabelledRows:
        """Some rows may be left out."""

    def final_encoder(self, encoder: Encoder) -> Encoder:
        """Return the encoder for the finished student, given the one that it trained with."""


class EnsembleTeacher:
    """Reads encoded rows, so it can be asked about any number and about an unknown level."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.ensemble = ensemble
        self.encoder = replace(ensemble.encoder, derived=DerivedCodes())
        self.temperature = _TEMPERATURE
        self.takes_new_strings = True

    def label_real(self, X: Any, indices: np.ndarray) -> np.ndarray:
        return outputs_for(self.ensemble, X)

    def label_synthetic(self, rows: SyntheticRows, rng: np.random.Generator) -> LabelledRows:
        table = rows.table
        for j, move in rows.moves.items():
            table.set_parsed(j, table.numbers(j) + move)
        X = self.encoder.encode(table, slice(None), "float64")

        code_columns = sorted(self.encoder.code_columns.values())
        if code_columns and not rows.are_typical:
            changed = np.flatnonzero(rng.random(len(X)) < _UNKNOWN_SHARE)
            X[changed, rng.choice(code_columns, len(changed))] = 0
        return LabelledRows(X, outputs_for(self.ensemble, X))

    def final_encoder(self, encoder: Encoder) -> Encoder:
        return encoder


class SmallerTextTeacher:
    """An ensemble whose layers for text are too large for its student, which has its own."""

    def __init__(
        self, teacher: EnsembleTeacher, encoder: Encoder, real_outputs: np.ndarray
    ) -> None:
        self.teacher = teacher
        self.encoder = encoder  # It differs from the teacher's only in its text.
        self.real_outputs = real_outputs
        self.temperature = teacher.temperature
        self.takes_new_strings = True

    def label_real(self, X: Any, indices: np.ndarray) -> np.ndarray:
        return self.real_outputs[indices]

    def label_synthetic(self, rows: SyntheticRows, rng: np.random.Generator) -> LabelledRows:
        labelled = self.teacher.label_synthetic(rows, rng)  # This moves the table's numbers.
        X = self.encoder.encode(rows.table, slice(None), "float64")
        teachers_codes = labelled.X[:, self.teacher.encoder.n_numbers :]  # Some are now unknown.
        X[:, self.encoder.n_numbers :] = teachers_codes
        return LabelledRows(X, labelled.outputs)

    def final_encoder(self, encoder: Encoder) -> Encoder:
        return encoder


class EstimatorTeacher:
    """Is asked about tables of the user's own type, with no category that X lacks."""

    def __init__(
        self,
        answers: Answers,
        raw: RawRows,
        encoder: Encoder,
        targets: Targets,
        real_answers: np.ndarray,
    ) -> None:
        self.answers = answers
        self.raw = raw
        self.encoder = encoder
        self.targets = targets
        self.real_outputs = answers.as_outputs(real_answers, targets)
        # Probabilities of zero are shares of votes, as in a forest. Their noise averages out only
        # at a temperature of 1, and would otherwise make the student too sure.
        self.temperature = 1.0 if (real_answers == 0).any() else _TEMPERATURE
        self.takes_new_strings = self._answers_for_a_new_string()
        self.takes_new_numbers = True
        self.moved_columns: set[int] = set()  # Those in which it has answered for new numbers.

    def _answers_for_a_new_string(self) -> bool:
        """Ask about one row, if there is text. A OneHotEncoder, for one, may refuse it."""
        if self.encoder.text is None:
            return False
        X = self.raw.take(np.arange(1))
        for j in self.encoder.text.positions.tolist():
            X = self.raw.with_strings(X, j, {0: "a string that no row has"})
        try:
            self.answers.ask(X, 1)
        except Exception:
            return False
        return True

    def label_real(self, X: Any, indices: np.ndarray) -> np.ndarray:
        return self.real_outputs[indices]

    def label_synthetic(self, rows: SyntheticRows, rng: np.random.Generator) -> LabelledRows:
        moves = {j: move for j, move in rows.moves.items() if self.raw.can_move(j)}
        if not (moves and self.takes_new_numbers):
            return self._label(rows.X, rows.table)
        try:
            X = self.raw.moved(rows.X, rows.table, moves)
            labelled = self._label(X, Table(X))
        except Exception:
            # It may know only the values of X, as a OneHotEncoder does. Any other fault will
            # come again with the next rows.
            self.takes_new_numbers = False
            no_rows = slice(0, 0)
            X = self.encoder.encode(rows.table, slice(0, 1), "float64")
            return LabelledRows(X[no_rows], self.real_outputs[no_rows])
        self.moved_columns.update(moves)
        return labelled

    def _label(self, X: Any, table: Table) -> LabelledRows:
        # This comes first, since a teacher may overwrite X, as StandardScaler(copy=False) does.
        encoded = self.encoder.encode(table, slice(None), "float64")
        answers = self.answers.ask(X, table.shape[0])
        return LabelledRows(encoded, self.answers.as_outputs(answers, self.targets))

    def final_encoder(self, encoder: Encoder) -> Encoder:
        """Beyond a column's range, the student levels off unless it has been shown what to do."""
        groups = []
        for group in encoder.groups:
            if isinstance(group, Numbers):
                with_knots = self._columns_with_knots().intersection(group.positions.tolist())
                group = group.levelling_off(with_knots - self.moved_columns)
            groups.append(group)
        return replace(encoder, groups=tuple(groups))

    def _columns_with_knots(self) -> set[int]:
        return set(self.encoder.sources[: len(self.encoder.knots), 0].tolist())


@np.errstate(all="ignore")
def outputs_for(ensemble: Ensemble, X: Any) -> np.ndarray:
    """Return an ensemble's outputs for encoded rows that lack its derived codes."""
    encoder = ensemble.encoder
    stays_sparse = sparse.issparse(X) and ensemble.reads_sparse
    if stays_sparse:
        size = ensemble.sparse_chunk_rows
    elif any(member.edited_layer for member in ensemble.members):
        size = ensemble.chunk_rows
    else:
        size = CHUNK_CELLS // max(encoder.width, encoder.derived.edges.size)

    outputs = []
    for block in blocks(X.shape[0], size):
        chunk = X[block].astype(np.float64)
        if not stays_sparse:
            chunk = encoder.derived.append(np, chunk.toarray() if sparse.issparse(X) else chunk)
        outputs.append(ensemble.in_blocks(chunk))
    return np.concatenate(outputs)
