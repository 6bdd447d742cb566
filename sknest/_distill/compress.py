"""The steps from a teacher to a finished student."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from sknest._distill.fidelity import measure_fidelity
from sknest._distill.first_student import first_student, student_spec, without_rarest_levels
from sknest._distill.objective import Objective
from sknest._distill.pruning.prune import reencode
from sknest._distill.student import OUTPUT_LAYER
from sknest._distill.training import StudentTrainer
from sknest._distill.transfer.teachers import Teacher, outputs_for
from sknest._distill.transfer.transfer_set import RealRows, make_transfer_set
from sknest._explain.feature_importances import measure_importances
from sknest._model.ensemble import Ensemble, Problem
from sknest._model.losses import LogLink
from sknest._model.parts.layers import Layers
from sknest._rows.encoded_data import EncodedData
from sknest._solvers.base import Params
from sknest._training.plan import RunOptions
from sknest._training.resources.budget import Budget
from sknest._training.trained_model import FitResults, TrainedModel

# The work grows with the rows as the mixture's does, and takes about half as long.
_N_SYNTHETIC_ROWS = 30_000
_N_STEPS = 2200
_SMALL_TABLE_ROWS = 2000  # Any smaller table gets just the work above.
_GROWTH = 0.6  # The power of the rows.
# A smaller student takes more steps, which are cheaper: up to twice as many.
_PARAMETERS_FOR_USUAL_STEPS = 10_000
_WORK_BY_EFFORT = {"fast": 0.3, "plain": 0.5, "normal": 1.0, "thorough": 4.0}
_LABELLING_TIME_SHARE = 0.35


class Compressed(NamedTuple):
    model: TrainedModel
    data: EncodedData  # The real rows, as the student reads them.


def compress(
    teacher: Teacher,
    ensemble: Ensemble,
    real: RealRows,
    params: Params,
    options: RunOptions,
    budget: Budget,
    max_synthetic_rows: float = np.inf,
) -> Compressed:
    """Return a model of one member, with no intervals yet.

    It has the targets of ``ensemble``, and follows ``max_parameters``, ``height``, ``effort`` and
    ``monotonic_cst`` among the estimator's ``params``.
    """
    spec = student_spec(params, ensemble)
    loss = ensemble.targets.loss
    rng = np.random.default_rng(ensemble.problem.seed)
    work = _WORK_BY_EFFORT[params["effort"]] * max(len(real.rows) / _SMALL_TABLE_ROWS, 1) ** _GROWTH

    # Ask the teacher.
    n_synthetic = int(min(_N_SYNTHETIC_ROWS * work, max_synthetic_rows))
    labelling = budget.share(_LABELLING_TIME_SHARE)
    transfer = make_transfer_set(
        teacher, real, spec.n_outputs, n_synthetic, labelling, options.verbose, rng
    )
    real_weight = real.data.weight[transfer.real].astype(float)

    # Train the student.
    objective = Objective.of(loss, transfer.real_outputs, real_weight, teacher.temperature)
    encoder = without_rarest_levels(teacher.encoder, transfer.X, spec)
    X = reencode(transfer.X, teacher.encoder, encoder)
    data = objective.training_data(X, transfer.outputs, transfer.weight)
    student = first_student(spec, encoder, X, params["monotonic_cst"], loss.classifies)
    # A network this small is fastest on the CPU, and a user's callbacks were meant for their loss.
    options = replace(options, device="cpu", n_jobs=1, callbacks=[])
    step_factor = np.clip((_PARAMETERS_FOR_USUAL_STEPS / spec.max_parameters) ** 0.5, 1, 2)
    trainer = StudentTrainer(ensemble, objective, int(_N_STEPS * work * step_factor), options, rng)
    model = trainer.train(student, spec, data, budget)
    small = replace(
        model.ensemble,
        encoder=teacher.final_encoder(model.ensemble.encoder),
        problem=_student_problem(model.ensemble),
    )

    # Measure it.
    X = reencode(real.data.X, teacher.encoder, small.encoder)
    data = replace(real.data, X=X, on_devices={})
    if isinstance(loss, LogLink):
        outputs = outputs_for(small, X[transfer.real])
        shift = _log_total(transfer.real_outputs, real_weight) - _log_total(outputs, real_weight)
        small = _shifted(small, shift)
    fidelity = None
    if len(transfer.test.outputs):
        outputs = outputs_for(small, reencode(transfer.test.X, teacher.encoder, small.encoder))
        fidelity = measure_fidelity(small.targets, outputs, transfer.test.outputs)
    importances = measure_importances(small, data, real.raw.table.shape[1])
    results = FitResults(importances=importances, fidelity=fidelity)
    return Compressed(TrainedModel(small, model.engine, results), data)


def _student_problem(ensemble: Ensemble) -> Problem:
    """Record the student's shape as what a later call cannot change."""
    (member,) = ensemble.members
    layers = member.architecture.layers
    fixed = ensemble.problem.fixed | {
        "solver": member.settings.solver,
        "feature_channels": "auto",
        "feature_knots": "auto",
        "value_embeddings": False,
        "target_statistics": False,
    }
    for name in Layers.parameters:
        value = getattr(layers, name)
        fixed[name] = list(value) if isinstance(value, tuple) else value
    return replace(ensemble.problem, fixed=fixed)


def _log_total(log_means: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return special.logsumexp(log_means, axis=0, b=weight[:, None])


def _shifted(ensemble: Ensemble, shift: np.ndarray) -> Ensemble:
    """Under a logarithmic link, this makes the predictions sum to the teacher's."""
    (member,) = ensemble.members
    name = f"{OUTPUT_LAYER}.bias"
    weights = {**member.weights, name: (member.weights[name] + shift).astype(np.float32)}
    return replace(ensemble, members=(replace(member, weights=weights),))
