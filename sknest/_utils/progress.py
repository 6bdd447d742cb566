"""Loops over blocks of rows, with a progress bar on request."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


def blocks(total: int, size: int, label: str | None = None) -> Iterator[slice]:
    """Cut ``range(total)`` into slices, and show a bar if there is a label."""
    size = max(size, 1)
    slices = (slice(start, min(start + size, total)) for start in range(0, total, size))
    return with_progress(slices, total, label)


def with_progress(slices: Iterable[slice], total: int, label: str | None) -> Iterator[slice]:
    """Pass on slices that cover ``range(total)`` in turn, and show a bar if there is a label."""
    if label is None:  # Even a disabled bar starts a thread.
        yield from slices
        return
    with tqdm(total=total, desc=label, unit_scale=True) as bar:
        for block in slices:
            yield block
            bar.update(block.stop - block.start)


@contextmanager
def status_line(label: str, verbose: bool) -> Iterator[Callable[[str], None]]:
    """Yield a function that counts a round of unknown many, and shows how the work stands."""
    if not verbose:  # Even a disabled bar starts a thread.
        yield lambda status: None
        return
    with tqdm(desc=label, bar_format="{desc}: round {n} [{elapsed}]{postfix}") as bar:

        def show(status: str) -> None:
            bar.set_postfix_str(status, refresh=False)
            bar.update()

        yield show


@contextmanager
def stage(label: str, verbose: bool) -> Iterator[None]:
    """Announce a step that has no parts to count, and then the time that it took."""
    if not verbose:
        yield
        return
    with tqdm(total=1, desc=label, bar_format="{desc}: {percentage:3.0f}% [{elapsed}]") as bar:
        yield
        bar.update()
