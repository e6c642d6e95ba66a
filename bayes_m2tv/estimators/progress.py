"""One progress bar, on a terminal or in a notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

ProgressCallback = Callable[[int, int], None]
"""Takes the completed step count and the current estimate of the total."""


@contextmanager
def open_progress_bar(progress: bool | None, label: str) -> Iterator[ProgressCallback]:
    """`progress=None` shows a bar only on a TTY or in a notebook. Elsewhere, `progress=True` prints plain lines."""
    is_interactive = (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules
    if not (is_interactive if progress is None else progress):
        yield lambda completed, total: None
    elif not is_interactive:
        yield lambda completed, total: print(f"{label}: {completed} of {total}", file=sys.stderr)
    else:
        from tqdm import tqdm

        with tqdm(desc=label, unit="step", leave=False) as bar:

            def update_bar(completed: int, total: int) -> None:
                bar.total = total
                bar.update(completed - bar.n)

            yield update_bar
