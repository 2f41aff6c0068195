"""Work that overlaps in threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


def ahead(pool: Executor, function: Callable[[T], U], items: Iterable[T], depth: int) -> Iterator[U]:
    """Yields what ``pool.map`` would, but runs only ``depth`` items ahead, and not all of ImageNet at once."""
    running: deque[Future[U]] = deque()
    for item in items:
        running.append(pool.submit(function, item))
        if len(running) > depth:
            yield running.popleft().result()
    yield from (future.result() for future in running)
