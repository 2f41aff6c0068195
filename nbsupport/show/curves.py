"""Loss and accuracy over the epochs, after training or while it runs."""

import time
from collections.abc import Callable, Mapping, Sequence

from IPython.display import DisplayHandle
from matplotlib.ticker import MaxNLocator

from nbsupport.runs import Run
from nbsupport.show.canvas import Figure, colour, panels, plain

_TITLES = {"loss": "training loss", "accuracy": "validation top-1"}


def training_curves(arms: Mapping[str, Sequence[Run]], metrics: Sequence[str] = ("loss", "accuracy")) -> Figure:
    """Returns a figure with a panel per metric, a colour per arm, a line per seed."""
    figure, axes = panels(len(metrics))
    for axis, metric in zip(axes, metrics, strict=True):
        axis.set(xlabel="epoch", title=_TITLES.get(metric, metric.rpartition("/")[2].replace("_", " ")))
        axis.xaxis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1))
        for number, (name, runs) in enumerate(arms.items()):
            for seed, run in enumerate(runs):
                points = {epoch["epoch"]: epoch[metric] for epoch in run.epochs if metric in epoch}
                label = plain(name) if seed == 0 else None
                marker = "." if len(points) < 20 else ""
                axis.plot(list(points), list(points.values()), label=label, color=colour(number), marker=marker)
    axes[0].legend(frameon=False)
    return figure


class LiveCurves:
    """Redraws one figure as runs go on: give ``curves.watch(arm)`` to a training call as ``on_epoch``."""

    def __init__(self, metrics: Sequence[str] = ("loss", "accuracy")) -> None:
        self._metrics = metrics
        self._arms: dict[str, dict[str, Run]] = {}
        self._handle = DisplayHandle()
        self._drawn = 0.0  # when, by the monotonic clock

    def watch(self, arm: str) -> Callable[[Run], None]:
        """Returns a function that takes a run of this arm after each epoch."""
        return lambda run: self._update(arm, run)

    def finish(self, arms: Mapping[str, Sequence[Run]]) -> None:
        """Draws the final curves, with those of runs that were finished before."""
        show = self._handle.update if self._drawn else self._handle.display
        show(training_curves(arms, self._metrics))
        self._drawn = time.monotonic()

    def _update(self, arm: str, run: Run) -> None:
        self._arms.setdefault(arm, {})[run.folder.name] = run
        if not self._drawn or time.monotonic() - self._drawn > 10:
            self.finish({name: list(runs.values()) for name, runs in self._arms.items()})
