"""Progress in whole lines, which read the same in a notebook, a terminal and a batch log."""

import sys
from typing import Any

from tqdm import tqdm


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
