"""Tables of results in the papers' shape, as Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbsupport.measure.comparisons import Table
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.plumbing.tables import write_table


def as_markdown(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        grid = _grid(table).map(_escaped).rename(columns=_escaped)
        body = grid.to_markdown(index=False, disable_numparse=True)
        parts += [f"### {_escaped(table.title)}", body, _escaped(_caption(table))]
    return "\n\n".join(parts) + "\n"


def save_tables(tables: Sequence[Table], folder: PathLike) -> None:
    """Writes ``tables.md``, ``tables.tex`` (it needs booktabs), and ``tables.csv`` with a row for each cell."""
    latex = [
        f"% {' '.join(f'{table.title}. {_caption(table)}'.split())}\n{_grid(table).to_latex(index=False, escape=True)}"
        for table in tables
    ]
    for name, text in {"tables.md": as_markdown(tables), "tables.tex": "\n".join(latex)}.items():
        with atomic(Path(folder) / name) as temporary:
            temporary.write_text(text, encoding="utf-8")
    cells = pd.concat({table.name: table.cells for table in tables}, names=["table"]).reset_index("table")
    cells["note"] = cells.note.where(cells.seeds > 0, "not run")
    write_table(Path(folder) / "tables.csv", cells.drop(columns=["digits", "compared"]))


def _escaped(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&$~#]|\b_|_\b)", r"\\\1", " ".join(text.split()))


def _grid(table: Table) -> pd.DataFrame:
    """Two lines for each row of a paper's table: ours, and the published one."""
    compared = list(table.cells.column[table.cells.compared].unique())
    sources = {"ours": _ours} | ({"published": _published} if table.cells.published.notna().any() else {})
    lines = []
    for row, cells in table.cells.groupby("row", sort=False):
        for source, say in sources.items():
            line = [row if source == "ours" else ""] + [source] * (len(sources) > 1)
            for cell in cells.itertuples():
                line += say(cell)[: 1 + (cell.column in compared)]
            lines.append(line)
    header = [""] + ["source"] * (len(sources) > 1)
    for column in table.cells.column.unique():
        header += [column] + ["difference"] * (column in compared)
    return pd.DataFrame(lines, columns=header)


def _ours(cell: Any) -> list[str]:
    if not cell.seeds:
        return ["not run", ""]
    value = _number(cell.mean, cell.std, cell.digits) or "undefined"
    difference = _signed(cell.difference, cell.digits)
    interval = f" ({_signed(cell.low, cell.digits)} to {_signed(cell.high, cell.digits)})" * pd.notna(cell.low)
    if cell.note:
        value += " †"
    if cell.caution:
        value += " ‡"
    return [value, difference + interval]


def _published(cell: Any) -> list[str]:
    return [_number(cell.published, cell.published_std, cell.digits), _signed(cell.published_difference, cell.digits)]


def _number(mean: float, std: float, digits: int) -> str:
    return f"{mean:,.{digits}f}" * pd.notna(mean) + f" ± {std:.{digits}f}" * pd.notna(std)


def _signed(value: float, digits: int) -> str:
    return f"{value:+z,.{digits}f}" * pd.notna(value)


def _caption(table: Table) -> str:
    said = []
    if table.setups:
        seeds = " or ".join(map(str, sorted(set(table.cells.seeds) - {0})))
        said.append(f"Ours: {'; '.join(table.setups)}; {seeds} seed{'s' * (seeds != '1')}.")
    if table.preset and table.done < len(table.cells):
        said.append(f"To run it: {table.preset}.")
    if notes := [note for note in table.cells.note if note]:
        said.append(f"† Do not read this ratio. In one run, {notes[0]}.")
    said += [f"‡ {caution}" for caution in table.cells.caution.unique() if caution]
    return " ".join(said)
