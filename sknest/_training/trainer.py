"""Train the members: choose their device, engines and workers, and share out the time."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import torch
from scipy import sparse

from sknest._engines.compiled.engine import CompiledEngine
from sknest._kernels import availability
from sknest._model.isolation import ordinary_torch
from sknest._model.settings import fold_indices
from sknest._rows.encoded_data import EncodedData
from sknest._rows.folds import Fold
from sknest._rows.held_out import HeldOutOutputs
from sknest._training.epochs.scoring import ValidationScorer, warn_if_undefined
from sknest._training.job import DeviceRequest, JobSpec, MemberResult, job_arguments, run_job
from sknest._training.kernel_warmup import warm_up
from sknest._training.members.store import MemberStore
from sknest._training.monitor import Monitor, Observer
from sknest._training.plan import Plan, RunOptions
from sknest._training.resources import devices, memory
from sknest._training.resources.budget import Budget
from sknest._training.resources.cost import Workload
from sknest._training.resources.device_lock import allows_threads
from sknest._training.resources.workers import Workers
from sknest._training.select_engine import (
    EngineChoice,
    group_into_jobs,
    select_engine,
    share_weights,
)

_SECONDS_FOR_A_THREAD = 0.01  # With less work than this, it would only wait for the interpreter.


class TrainedMembers(NamedTuple):
    """Each list has an entry for each of the store's nets."""

    folds: list[Fold]
    held_out_outputs: list[HeldOutOutputs | None]


class _Placement(NamedTuple):
    """Where and how the members train."""

    workers: Workers
    engines: list[EngineChoice]
    device_request: DeviceRequest | None
    may_leave_gpu: bool


def train_members(
    store: MemberStore,
    plan: Plan,
    folds: list[Fold],
    scorers: list[ValidationScorer | None],
    options: RunOptions,
    budget: Budget,
    observer: Observer | None = None,
) -> TrainedMembers:
    """Train the store's nets. A new model loses those that were never reached."""
    training_rows, _ = folds[0]
    architectures = [net.architecture for net in store.nets]
    plan.solver.check_size(architectures, len(training_rows.data.y))
    if budget.is_limited and options.engine != "torch" and plan.solver.has_kernels:
        with budget.paused():  # The first answer starts Numba, and may compile.
            availability.can_compile()
    placement = _place_members(store, plan, options, training_rows.data)
    posterior = store.committed.results.posterior
    with ordinary_torch():
        plan.solver.before_training(
            store.nets, training_rows, store.encoder, plan.member_params[0], posterior
        )

    if options.verbose or observer or budget.is_limited:
        with budget.paused():
            warm_up(store.nets, placement.engines, training_rows, options.verbose, observer)

    n_epochs = sum(settings.max_iter for settings in plan.settings)
    with Monitor(n_epochs, options.verbose and options.shows_epochs) as monitor:
        results = _run_jobs(store, folds, scorers, placement, budget, monitor, observer)

    if any(torch.device(net.device).type == "cpu" for net in store.nets):
        store.move("cpu")  # Some members may have run out of GPU memory, and the others follow.

    all_compiled = all(result.engine_name == "compiled" for result in results.values())
    store.engine = "compiled" if all_compiled else "torch"
    kept = sorted(results) if store.is_new else list(range(len(store.nets)))
    store.nets[:] = [store.nets[index] for index in kept]
    warn_if_undefined([scorers[index] for index in kept], [net.history for net in store.nets])
    return TrainedMembers(
        folds=[folds[index] for index in kept],
        held_out_outputs=[
            results[index].held_out_outputs if index in results else None for index in kept
        ],
    )


def _place_members(
    store: MemberStore, plan: Plan, options: RunOptions, data: EncodedData
) -> _Placement:
    """Give the nets their settings, their callbacks and their device, and choose who runs them."""
    nets = store.nets
    architectures = [net.architecture for net in nets]
    members = list(zip(architectures, plan.settings, strict=True))
    workload = Workload.of(members, len(data.y), stacks=not options.callbacks)

    workers = Workers.of(options.n_jobs, len(nets))
    if options.callbacks:  # They may not be made for threads.
        workers = workers.at_most(1)
    else:
        workers = workers.at_most(int(workload.seconds / _SECONDS_FOR_A_THREAD))

    if options.engine == "compiled" or sparse.issparse(data.X) or not plan.solver.gains_from_gpu:
        workload = workload._replace(seconds=0)  # So that "auto" stays on the CPU.
    if workers.are_remote:
        device = devices.intended(options.device, workload, workers.size)
    else:
        device = devices.choose(options.device, workload, workers.size)

    with ordinary_torch():
        for index, (net, settings) in enumerate(zip(nets, plan.settings, strict=True)):
            file_prefix = f"member{index}_" if len(nets) > 1 else ""
            net.configure(settings, options.callbacks, file_prefix)
            net.device = torch.device(device)
        engines = [select_engine(net, options.engine) for net in nets]

    if all(engine.kind is CompiledEngine for engine in engines) and not share_weights(nets):
        workers = workers.at_most(memory.max_concurrent_members(architectures, data.__sizeof__()))
    else:
        workers = workers.at_most(1)  # torch has threads of its own.

    may_leave_gpu = options.device == "auto"
    if workers.are_remote:
        store.move("cpu")
        request = DeviceRequest(options.device, workload, workers.size)
        return _Placement(workers, engines, request, may_leave_gpu)

    if not allows_threads(device):
        workers = Workers(1)  # Even if the user has asked for more.
    if not devices.move_or_stay_on_cpu(store.move, device, may_leave_gpu):
        return _place_members(store, plan, replace(options, device="cpu"), data)
    return _Placement(workers, engines, None, may_leave_gpu)


def _run_jobs(
    store: MemberStore,
    folds: list[Fold],
    scorers: list[ValidationScorer | None],
    placement: _Placement,
    budget: Budget,
    monitor: Monitor,
    observer: Observer | None,
) -> dict[int, MemberResult]:
    """Return the result of each member that was trained, by its index.

    The jobs run in waves. Between two, the budget or the observer may end the fit.
    """
    nets = store.nets
    if observer and len(nets) == 1:  # It is told of each epoch, and not of the member.
        monitor.before_epoch = partial(observer.begin, "epoch")
        monitor.after_epoch = partial(observer.end, store.snapshot)
        observer = None

    jobs = group_into_jobs(nets, placement.engines)
    wave_size = placement.workers.size if observer or budget.is_limited else len(jobs)
    waves = [jobs[start : start + wave_size] for start in range(0, len(jobs), wave_size)]
    n_needed_jobs = len(jobs)
    if store.is_new:  # It needs one member of each recipe before it needs a second of any.
        fold_of = fold_indices(net.settings for net in nets)
        n_needed_jobs = sum(fold_of[job[0]] == 0 for job in jobs)
    n_needed_waves = -(-n_needed_jobs // wave_size)
    allowances = budget.allowances(len(waves), n_needed_waves, may_drop=store.is_new)

    results: dict[int, MemberResult] = {}
    for wave, allowance in zip(waves, allowances, strict=False):
        indices = list(chain(*wave))
        if observer:
            for _ in indices:
                observer.begin("member")

        calls = []
        for job in wave:
            spec = JobSpec(
                nets=[nets[index] for index in job],
                engines=[placement.engines[index] for index in job],
                scorers=[scorers[index] for index in job],
                allowance=allowance,
                monitor=monitor,
                device_request=placement.device_request,
                may_leave_gpu=placement.may_leave_gpu,
            )
            calls.append(job_arguments(spec, [folds[index] for index in job]))
        job_results = placement.workers.run(run_job, calls)
        for index, result in zip(indices, chain(*job_results), strict=True):
            nets[index] = result.net
            results[index] = result

        if observer and _report_wave(observer, store, indices, results):
            break
    return results


def _report_wave(
    observer: Observer, store: MemberStore, indices: list[int], results: dict[int, MemberResult]
) -> bool:
    """Tell the observer of each member's end, and return whether it has asked to stop."""
    reported = [index for index in results if index not in indices]
    should_stop = False
    for index in indices:
        reported.append(index)
        if should_stop and store.is_new:
            del results[index]  # With fewer workers, it would not have been trained.
        model_so_far = partial(store.snapshot, sorted(reported) if store.is_new else None)
        if observer.end(model_so_far):  # It hears of every end, even once it has asked to stop.
            should_stop = True
    return should_stop
