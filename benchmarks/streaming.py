"""Train with partial_fit on a file four times the size of the memory that the process may use.

The cap is Linux's RLIMIT_DATA, which counts all of a process's private writable memory, the
libraries' included. It does not count the page cache, which the kernel takes back as it needs to.
Each way of reading the file runs in a process of its own, and the file is deleted at the end.
"""

import multiprocessing
import resource
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks._shared.report import command_line, print_table

N_FEATURES = 64
CHUNK_ROWS = 2**15
MIB = 2**20


def make_rows(seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Five of the features matter, and the noise leaves an R^2 of at most 0.99."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(CHUNK_ROWS, N_FEATURES))
    signal = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + np.abs(X[:, 3]) + X[:, 4]
    return X, signal + 0.1 * signal.std() * rng.normal(size=CHUNK_ROWS)


def write_data(folder: Path, n_chunks: int) -> None:
    with (folder / "X").open("wb") as X_file, (folder / "y").open("wb") as y_file:
        for seed in range(1, n_chunks + 1):
            X, y = make_rows(seed)
            X.tofile(X_file)
            y.tofile(y_file)


def read_chunk(path: Path, index: int) -> np.ndarray:
    count = CHUNK_ROWS * N_FEATURES
    return np.fromfile(path, count=count, offset=8 * count * index).reshape(-1, N_FEATURES)


def open_data(folder: Path, source: str) -> tuple[object, object]:
    y = np.memmap(folder / "y", np.float64, "r")
    if source == "np.fromfile":
        return np.fromfile(folder / "X").reshape(-1, N_FEATURES), y
    if source == "np.memmap":
        return np.memmap(folder / "X", np.float64, "r").reshape(-1, N_FEATURES), y
    import dask
    import dask.array as da

    chunks = (dask.delayed(read_chunk)(folder / "X", i) for i in range(len(y) // CHUNK_ROWS))
    X = da.concatenate([da.from_delayed(c, (CHUNK_ROWS, N_FEATURES), np.float64) for c in chunks])
    return X, y


def private_memory() -> int:
    """Return what the cap counts, in MiB."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmData")) // 1024


def run(folder: Path, source: str, cap: int) -> list[object]:
    resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
    from sknest import NestNetRegressor

    params = {"hidden_layer_sizes": (32, 16), "feature_channels": 0, "dropout": 0.0}
    NestNetRegressor(**params).partial_fit(*make_rows(0))  # Loads the libraries and the kernels.
    readings = [private_memory()]
    done = threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            readings.append(private_memory())

    threading.Thread(target=watch).start()
    try:
        start = time.process_time()
        model = NestNetRegressor(**params, random_state=0).partial_fit(*open_data(folder, source))
        seconds = time.process_time() - start
    except MemoryError:
        return [source, readings[0], "MemoryError", "", ""]
    finally:
        done.set()
    return [source, readings[0], max(readings), seconds, model.score(*make_rows(0))]


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--gib", type=int, default=4, help="the size of X (default: 4)")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the memory cap needs Linux")
    size = 32 * MIB if arguments.quick else arguments.gib * 2**30
    cap = 4 * 2**30 if arguments.quick else size // 4  # A quarter would not hold the libraries.
    n_chunks = size // (8 * CHUNK_ROWS * N_FEATURES)
    print(f"{n_chunks * CHUNK_ROWS:,} rows, {size // MIB:,} MiB; the cap is {cap // MIB:,} MiB.\n")

    context = multiprocessing.get_context("spawn")
    max_tasks = None if arguments.quick else 1  # A quick run imports the libraries only once.
    with (
        tempfile.TemporaryDirectory(prefix="sknest-") as folder,
        ProcessPoolExecutor(1, context, max_tasks_per_child=max_tasks) as pool,
    ):
        write_data(Path(folder), n_chunks)
        sources = "np.fromfile", "np.memmap", "Dask array"
        rows = [pool.submit(run, Path(folder), source, cap).result() for source in sources]
    print_table(["X", "MiB before", "MiB at peak", "CPU seconds", "Test R^2"], rows)


if __name__ == "__main__":
    main()
