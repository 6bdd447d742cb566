"""The work of `sknest.distill`: prepare a fitted estimator to be a teacher."""

from dataclasses import replace
from typing import Any

import numpy as np

from sknest._data.columns.base import ColumnContext
from sknest._data.columns.counters import Counters
from sknest._data.encoder import Encoder
from sknest._data.table import Table
from sknest._distill.compress import compress
from sknest._distill.transfer.answers import Answers
from sknest._distill.transfer.raw_rows import RawRows
from sknest._distill.transfer.teachers import (
    EnsembleTeacher,
    EstimatorTeacher,
    SmallerTextTeacher,
    Teacher,
    outputs_for,
)
from sknest._distill.transfer.transfer_set import MAX_BATCH_ROWS, RealRows
from sknest._model.ensemble import Ensemble, Problem
from sknest._model.losses import Loss
from sknest._model.parts.statistics import predicted_means
from sknest._registry import COLUMNS
from sknest._rows.encoded_data import EncodedData
from sknest._solvers.base import Params
from sknest._training.members.build import fixed_parameters
from sknest._training.plan import RunOptions
from sknest._training.resources.budget import Budget
from sknest._training.text.learn import learn_text, max_text_weights, with_text
from sknest._training.text.rows import TextColumn, TextRows
from sknest._training.trained_model import TrainedModel
from sknest._utils.progress import blocks
from sknest._utils.seeds import draw_seed

_MAX_FIRST_ROWS = 200  # Given to ``predict``, to see what kind of teacher it is.
_MAX_REAL_SHARE = 0.5  # Of the queries. The rest are for synthetic rows.


def distill_estimator(
    estimator: Any, raw: RawRows, params: Params, options: RunOptions, max_queries: int
) -> TrainedModel:
    """Distil an estimator that is not sknest's own."""
    table = raw.table
    seed = draw_seed(params["random_state"])
    n_first_rows = min(table.shape[0], _MAX_FIRST_ROWS, max_queries // 10)
    answers = Answers(estimator, estimator.predict(raw.take(np.arange(n_first_rows))))
    rows = _choose_rows(table, max_queries, n_first_rows, seed)
    batches = blocks(len(rows), MAX_BATCH_ROWS, "Asking about X" if options.verbose else None)
    real_answers = np.concatenate(
        [answers.ask(raw.take(rows[batch]), len(rows[batch])) for batch in batches]
    )
    is_finite = np.isfinite(real_answers).reshape(len(rows), -1).all(axis=1)
    if not is_finite.all():
        raise ValueError(
            "The teacher's predictions must be finite, but are not for row "
            f"{rows[is_finite.argmin()]} of X (counting from 0). Leave out such rows."
        )
    answers.warn_of_another_threshold(real_answers[:n_first_rows])

    # The answers stand in for y. Equal rows get equal ones, so copies cannot be told by them.
    context = ColumnContext(
        table,
        rows,
        weight=None,
        y=real_answers,
        classifies=False,
        params=params,
        more_to_come=False,
    )
    # A row counter is read like any number. If the teacher ignores it, pruning drops it.
    kinds = [record.kind for record in COLUMNS.values() if record.kind is not Counters]
    encoder = Encoder.learn(context, kinds)
    targets = answers.targets(real_answers)
    training = _text_rows(table, rows, targets.loss, answers.as_outputs(real_answers, targets))
    encoder = with_text(encoder, training, params, has_scores=True)
    fixed = fixed_parameters([params], targets.loss)
    ensemble = Ensemble(encoder, targets, Problem(len(rows), False, 1.0, seed, fixed))
    teacher = EstimatorTeacher(answers, raw, encoder, targets, real_answers)
    n_trial_rows = 0 if encoder.text is None else 1  # The teacher has been tried on a new string.
    n_queries_left = max_queries - n_first_rows - len(rows) - n_trial_rows
    return _compress(teacher, ensemble, raw, rows, params, options, n_queries_left)


def distill_ensemble(
    ensemble: Ensemble, raw: RawRows, params: Params, options: RunOptions, max_queries: int
) -> TrainedModel:
    """Distil one of sknest's own models. The student keeps its loss, columns and constraints."""
    seed = draw_seed(params["random_state"])
    rows = _choose_rows(raw.table, max_queries, 0, seed)
    ensemble = replace(ensemble, problem=replace(ensemble.problem, seed=seed))
    params = params | {"monotonic_cst": ensemble.problem.fixed.get("monotonic_cst")}
    teacher: Teacher = EnsembleTeacher(ensemble)
    if ensemble.encoder.n_text_weights > max_text_weights(params["max_parameters"]):
        teacher = _with_smaller_text(ensemble, raw.table, rows, params)
        ensemble = replace(ensemble.without_waves(), encoder=teacher.encoder, members=())
    return _compress(teacher, ensemble, raw, rows, params, options, max_queries - len(rows))


def _with_smaller_text(
    ensemble: Ensemble, table: Table, rows: np.ndarray, params: Params
) -> SmallerTextTeacher:
    """Learn the ensemble's columns of text again, with its outputs in place of y."""
    teacher = EnsembleTeacher(ensemble)
    text = teacher.encoder.text
    assert text is not None
    outputs = outputs_for(ensemble, teacher.encoder.encode(table, rows, "float32"))
    training = _text_rows(table, rows, ensemble.targets.loss, outputs)
    columns = [TextColumn(training, j) for j in text.positions.tolist()]
    smaller = learn_text(columns, training.centred_targets, params["max_parameters"])
    return SmallerTextTeacher(teacher, teacher.encoder.with_text(smaller), outputs)


def _text_rows(table: Table, rows: np.ndarray, loss: Loss, outputs: np.ndarray) -> TextRows:
    """The scores take the same units as if they were fitted to y, which a warm start may do."""
    return TextRows(table, rows, lambda: predicted_means(outputs, loss), np.ones(len(rows)))


def _choose_rows(table: Table, max_queries: int, n_first_rows: int, seed: int) -> np.ndarray:
    """Return the first rows and a random draw of the others, in order."""
    n_drawn = int(_MAX_REAL_SHARE * max_queries) - n_first_rows
    others = np.random.default_rng(seed).permutation(np.arange(n_first_rows, table.shape[0]))
    return np.append(np.arange(n_first_rows), np.sort(others[:n_drawn]))


def _compress(
    teacher: Teacher,
    ensemble: Ensemble,
    raw: RawRows,
    rows: np.ndarray,
    params: Params,
    options: RunOptions,
    n_queries_left: int,
) -> TrainedModel:
    X = teacher.encoder.encode(raw.table, rows, "float32")
    data = EncodedData(X, y=np.zeros((len(rows), 0)), weight=np.ones(len(rows)))
    real = RealRows(raw, rows, data)
    return compress(teacher, ensemble, real, params, options, Budget(), n_queries_left).model
