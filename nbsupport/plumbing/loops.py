"""For long loops: progress in whole lines, which read the same in a notebook and a batch log, and work in threads."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")
U = TypeVar("U")


class Progress(tqdm):
    """Count, rate and time left: every 10 seconds at first, and less often as a job grows long."""

    monitor_interval = 0

    def __init__(self, description: str, total: int, unit: str, done: int = 0) -> None:
        super().__init__(
            desc=description,
            total=total,
            initial=done,
            unit=f" {unit}",
            file=sys.stdout,
            delay=3,
            mininterval=3,
            miniters=1,
            leave=False,
            smoothing=0.1,
            bar_format="{desc}: {n:,}/{total:,}, {rate_noinv_fmt}, {elapsed} so far, {remaining} left{postfix}",
        )

    def display(self, msg: str | None = None, pos: Any = None) -> None:
        if msg is None:
            print(self, flush=True)
            self.mininterval = min(max(10, self.format_dict["elapsed"] / 10), 300)

    def skip(self, count: int) -> None:
        """Counts work that was found done, without letting it flatter the rate."""
        self.n += count
        self.initial += count
        self.last_print_n += count


def ahead(pool: Executor, function: Callable[[T], U], items: Iterable[T], depth: int) -> Iterator[U]:
    """Yields what ``pool.map`` would, but runs only ``depth`` items ahead, and not all of ImageNet at once."""
    running: deque[Future[U]] = deque()
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > depth:
            yield running.popleft().result()
    yield from (future.result() for future in running)
