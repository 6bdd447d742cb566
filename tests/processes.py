"""Run a program in a process of its own, without paying for the imports each time.

Importing torch and scikit-learn and loading the kernels takes longer than most of the programs.
So one server does that, as `tests/preload.py` says, and each program runs in a fork of the server.
Nothing that a program changes reaches the next one.

A test of what a new interpreter imports or compiles needs `subprocess` instead.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch

ROOT = Path(__file__).parents[1]

# Neither macOS's libraries nor CUDA survive a fork.
if sys.platform == "linux" and not torch.cuda.is_available():
    CONTEXT = multiprocessing.get_context("forkserver")
    CONTEXT.set_forkserver_preload(["tests.preload"])
else:
    CONTEXT = multiprocessing.get_context("spawn")


def run_script(path, folder):
    """Do as ``python -W error path`` does in the folder, and return what it prints."""
    return _run(path.name, _script_as_main, path, folder)


def run_module(name, *arguments, environment=None):
    """Do as ``python -m name arguments`` does in the repository, and return what it prints."""
    arguments = [str(argument) for argument in arguments]
    label = " ".join([name, *arguments])
    return _run(label, _module_as_main, name, arguments, environment or {})


def _run(label, program, *arguments):
    """Call ``program(*arguments)`` in a new process. If that fails, so does the test."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "output")
        log.touch()
        process = CONTEXT.Process(target=_call_with_log, args=(log, program, arguments))
        with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):  # The first start is the server's.
            process.start()
        try:
            process.join()
        finally:
            process.kill()  # It is still alive only if the test was interrupted.
        output = log.read_text(encoding="utf-8", errors="replace")
    if process.exitcode != 0:
        pytest.fail(f"{label} exited with {process.exitcode}:\n{output}", pytrace=False)
    return output


def _call_with_log(log, program, arguments):
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # The program's own workers start as they would in a new interpreter.
    multiprocessing.set_start_method(None, force=True)
    program(*arguments)


def _script_as_main(path, folder):
    import matplotlib

    matplotlib.use("agg")
    os.chdir(folder)
    warnings.simplefilter("error")
    # shap raises this one when it is imported.
    warnings.filterwarnings(
        "ignore", category=PendingDeprecationWarning, module="shap.plots.colors._colors"
    )
    # multiprocessing passes these on to the script's own workers.
    sys.warnoptions[:] = ["error"]
    sys.argv = [str(path)]
    runpy.run_path(str(path), run_name="__main__")


def _module_as_main(name, arguments, environment):
    os.chdir(ROOT)
    os.environ.update(environment)
    sys.argv = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)
