"""The results of runs: their curves, their accuracies, and tables in the papers' shape as Markdown, CSV and LaTeX."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from IPython.display import DisplayHandle
from matplotlib.ticker import MaxNLocator

from nbsupport.measure.comparisons import Table, result_tables
from nbsupport.photos.tables import write_table
from nbsupport.plumbing.errors import counted
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.runs import Run
from nbsupport.show.canvas import Figure, colour, panels, plain

_TITLES = {"loss": "training loss", "accuracy": "validation top-1"}
_LATEX_SIGNS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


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
        show(_curves(arms, self._metrics))
        self._drawn = time.monotonic()

    def _update(self, arm: str, run: Run) -> None:
        self._arms.setdefault(arm, {})[run.folder.name] = run
        if not self._drawn or time.monotonic() - self._drawn > 10:
            self.finish({name: list(runs.values()) for name, runs in self._arms.items()})


def _curves(arms: Mapping[str, Sequence[Run]], metrics: Sequence[str]) -> Figure:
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


def arm_bars(arms: Mapping[str, Sequence[Run]], title: str = "") -> Figure:
    """Returns a bar chart of each arm's mean top-1, with a dot per seed. The dashed line is the first arm's."""
    figure, (axis,) = panels(1, 6, 1 + 0.3 * len(arms))
    for row, runs in enumerate(arms.values()):
        scores = [100 * run.accuracy for run in runs]
        mean = float(np.mean(scores))
        axis.barh(row, mean, color=colour(7) if row == 0 else colour(5))
        axis.plot(scores, [row] * len(scores), ".", color="black", ms=4)
        label = "not scored" if np.isnan(mean) else f"{mean:.1f}"
        axis.text(0.01, row, label, transform=axis.get_yaxis_transform(), va="center", fontsize=8)
        if row == 0:
            axis.axvline(mean, color="black", ls="--", lw=1)
    axis.set_yticks(range(len(arms)), [plain(name, 40) for name in arms], fontsize=9)
    axis.set(xlabel="top-1 in percent", title=plain(title), ylim=(len(arms) - 0.5, -0.5))
    return figure


def beside_others(
    here: Sequence[float],
    published: Mapping[str, Sequence[float]],
    records: PathLike,
    experiments: Sequence[str],
    score: str = "accuracy",
) -> tuple[str, str]:
    """Returns a table of ForAug's gain here and elsewhere, and a sentence on whether they agree in direction.

    ``here`` is the plain score, ForAug's, and the two ends of the gain's interval; ``published`` has the two scores for
    each setting. The ``experiments`` are read from the folder ``records``, and left out if they are not there.
    """
    rows = [("this run", "", *here)]
    for table in result_tables(records) if Path(records).is_dir() else []:
        cells = table.cells[table.cells.row == score].set_index("column")
        if table.title in experiments and len(cells):
            plain_arm, foraug = cells.loc["plain"], cells.loc["foraug"]
            setting = f"{table.title}, {counted(foraug.seeds, 'seed')}"
            rows.append(("our larger runs", setting, plain_arm["mean"], foraug["mean"], foraug.low, foraug.high))
    rows += [("published", setting, *scores, np.nan, np.nan) for setting, scores in published.items()]
    gains = pd.DataFrame(rows, columns=["source", "setting", "plain", "foraug", "low", "high"])
    gains.insert(4, "gain", (gains.foraug - gains.plain).round(6))

    ours, others = gains.iloc[0], gains.iloc[1:]
    direction = int(ours.low > 0) - int(ours.high < 0)
    if direction == 0:
        verdict = "That interval includes zero, so this run neither confirms nor contradicts the others."
    elif direction == np.sign(others.gain.median()):
        verdict = "This run agrees in direction with most of the others."
    else:
        verdict = "This run disagrees with most of the others."
    tallies = [
        f"{(gain > 0).sum()} of {counted(len(gain), 'comparison')} ({source}: {_signed(gain.min(), 1)}"
        + (f" to {_signed(gain.max(), 1)})" if len(gain) > 1 else ")")
        for source, gain in others.gain.groupby(others.source, sort=False)
    ]
    sentence = (
        f"ForAug's gain here is {ours.gain:+z.1f} points ({ours.low:+z.1f} to {ours.high:+z.1f}). {verdict}\n"
        f"Elsewhere its mean is ahead in {' and in '.join(tallies)}."
    )
    return gains.set_index(["source", "setting"]).to_string(float_format="{:z.1f}".format, na_rep=""), sentence


def as_markdown(tables: Sequence[Table]) -> str:
    """Returns the tables as Markdown, each with its title and caption."""
    parts = []
    for table in tables:
        grid = _grid(table).map(_escaped).rename(columns=_escaped)
        body = grid.to_markdown(index=False, disable_numparse=True)
        parts += [f"### {_escaped(table.title)}", body, _escaped(_caption(table))]
    return "\n\n".join(parts) + "\n"


def save_tables(tables: Sequence[Table], folder: PathLike) -> None:
    """Writes ``tables.md``, ``tables.tex`` (it needs booktabs), and ``tables.csv`` with a row for each cell."""
    texts = {"tables.md": as_markdown(tables), "tables.tex": "\n".join(_as_latex(table) for table in tables)}
    for name, text in texts.items():
        with atomic(Path(folder) / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
    cells = pd.concat({table.name: table.cells for table in tables}, names=["table"]).reset_index("table")
    cells["note"] = cells.note.where(cells.seeds > 0, "not run")
    write_table(Path(folder) / "tables.csv", cells.drop(columns=["digits", "compared"]))


def _as_latex(table: Table) -> str:
    """Returns the table, and under it a paragraph with its title and caption."""
    caption = _on_one_line(f"{table.title}. {_caption(table)}")
    escaped = re.sub(r"[&%$#_{}\\~^<>|]", lambda sign: _LATEX_SIGNS.get(sign[0], f"\\{sign[0]}"), caption)
    return f"{_grid(table).to_latex(index=False, escape=True)}\n{escaped}\n"


def _on_one_line(text: str) -> str:
    return " ".join(text.split())


def _escaped(text: str) -> str:
    """Returns the text with a backslash before whatever Markdown would read as markup."""
    return re.sub(r"([\\`*\[\]<>|&$~#]|\b_|_\b)", r"\\\1", _on_one_line(text))


def _grid(table: Table) -> pd.DataFrame:
    """Returns the table as text. Each row of a paper's table has two lines: ours, and the published one."""
    compared_columns = set(table.cells.column[table.cells.compared])
    has_published = table.cells.published.notna().any()

    header = ["", "source"] if has_published else [""]
    for column in table.cells.column.unique():
        header.append(column)
        if column in compared_columns:
            header.append("difference")

    lines = []
    for row, cells in table.cells.groupby("row", sort=False):
        ours = [row, "ours"] if has_published else [row]
        published = ["", "published"]
        for cell in cells.itertuples():
            ours.append(_our_value(cell))
            published.append(_number(cell.published, cell.published_std, cell.digits))
            if cell.column in compared_columns:
                ours.append(_our_difference(cell))
                published.append(_signed(cell.published_difference, cell.digits))
        lines.append(ours)
        if has_published:
            lines.append(published)
    return pd.DataFrame(lines, columns=header)


def _our_value(cell: Any) -> str:
    if not cell.seeds:
        return "not run"
    marks = (" †" if cell.note else "") + (" ‡" if cell.caution else "")
    return (_number(cell.mean, cell.std, cell.digits) or "undefined") + marks


def _our_difference(cell: Any) -> str:
    text = _signed(cell.difference, cell.digits)
    if pd.notna(cell.low):
        text += f" ({_signed(cell.low, cell.digits)} to {_signed(cell.high, cell.digits)})"
    return text


def _number(mean: float, std: float, digits: int) -> str:
    """Returns ``mean ± std``, without what is NaN."""
    if pd.isna(mean):
        return ""
    return f"{mean:,.{digits}f}" + ("" if pd.isna(std) else f" ± {std:.{digits}f}")


def _signed(value: float, digits: int) -> str:
    return "" if pd.isna(value) else f"{value:+z,.{digits}f}"


def _caption(table: Table) -> str:
    """Returns what our runs were, how to run the rest, and what the marks in the cells mean."""
    sentences = []
    if table.setups:
        seed_counts = sorted(set(table.cells.seeds) - {0})
        seeds = " or ".join(str(count) for count in seed_counts)
        noun = "seed" if seed_counts == [1] else "seeds"
        sentences.append(f"Ours: {'; '.join(table.setups)}; {seeds} {noun}.")
    sentences += [f"{name} has a table of its own: {reason}." for name, reason in table.left_out.items()]
    if table.preset and table.done < len(table.cells):
        sentences.append(f"To run it: {table.preset}.")
    notes = [note for note in table.cells.note if note]
    if notes:
        sentences.append(f"† Do not read this ratio. In one run, {notes[0]}.")
    sentences += [f"‡ {caution}" for caution in table.cells.caution.unique() if caution]
    return " ".join(sentences)
