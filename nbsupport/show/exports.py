"""Tables of results in the papers' shape, as Markdown, CSV and LaTeX."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from nbsupport.measure.comparisons import Table
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.plumbing.tables import write_table

_LATEX_SIGNS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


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
    text = _number(cell.mean, cell.std, cell.digits) or "undefined"
    if cell.note:
        text += " †"
    if cell.caution:
        text += " ‡"
    return text


def _our_difference(cell: Any) -> str:
    text = _signed(cell.difference, cell.digits)
    if pd.notna(cell.low):
        text += f" ({_signed(cell.low, cell.digits)} to {_signed(cell.high, cell.digits)})"
    return text


def _number(mean: float, std: float, digits: int) -> str:
    """Returns ``mean ± std``, without what is NaN."""
    if pd.isna(mean):
        return ""
    text = f"{mean:,.{digits}f}"
    if pd.notna(std):
        text += f" ± {std:.{digits}f}"
    return text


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
