"""An audit as one HTML file with its pictures inside, for a reader who knows neither paper."""

import base64
import io
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.studies.by_group import ByGroup
from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import unknown_name
from nbsupport.plumbing.files import PathLike, atomic
from nbsupport.show.canvas import Figure
from nbsupport.show.meanings import meaning
from nbsupport.show.scenes import contact_sheet, worst_scenes
from nbsupport.show.shortcuts import backgrounds_alone, flip_examples

_LOST_BY_CUTTING = 0.1  # of accuracy: with more, the page warns of the masks


def save_page(
    report: Report,
    path: PathLike,
    *,
    title: str = "What does the model rely on?",
    chosen: str | None = None,
    accuracy: pd.DataFrame | None = None,
    figures: Sequence[Figure] = (),
) -> Path:
    """Writes the report as one HTML file, and returns its path.

    ``chosen`` names the model that was kept, ``accuracy`` is a :func:`group_table`, and ``figures`` are added.
    """
    if chosen is not None and chosen not in report.models:
        raise unknown_name("model", chosen, report.models)
    has_background = "background" in report.settings.studies
    judged = report.models if has_background else []
    template = files(__package__).joinpath("web_page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        title=title,
        models=report.models,
        chosen=chosen,
        verdicts=[(report.has_shortcut(model), report.background_verdict(model)) for model in judged],
        trained_on=report.trained_on,
        accuracy=_accuracy_rows(report, accuracy),
        measures=_measure_rows(report),
        examples=[_inline(plot(report, model)) for model in judged for plot in (flip_examples, backgrounds_alone)],
        figures=[_inline(figure) for figure in figures],
        photos=max(len(condition.scenes) for condition in report.conditions.values()),
        masks=_masks(report),
    )
    path = Path(path).expanduser()
    with atomic(path) as temporary:
        temporary.write_text(printable(page), encoding="utf-8")
    return path


def _accuracy_rows(report: Report, table: pd.DataFrame | None) -> list[dict[str, Any]]:
    """Returns a row per group, with a cell for each model: from the table, or else from the audit's own groups."""
    if table is None:
        studies = [study for study in report.studies if isinstance(study, ByGroup)]
        measures = [measure.name for study in studies for measure in study.measures()]
        texts = report.overview(measures) if measures else pd.DataFrame()
        return [{"name": ByGroup.title_of(name), "cells": list(cells)} for name, cells in texts.iterrows()]
    rows = []
    for group, scores in table.groupby("group", sort=False):
        cells = []
        for number, score in enumerate(scores.droplevel("group").loc[report.models].itertuples()):
            gain = f"; {score.gain:+.1f} ({score.gain_low:+.1f} to {score.gain_high:+.1f})" if number else ""
            cells.append(f"{score.accuracy:.1f} ({score.low:.1f} to {score.high:.1f}){gain}")
        rows.append({"name": f"{group} ({scores.photos.min():,})", "cells": cells})
    return rows


def _measure_rows(report: Report) -> list[dict[str, Any]]:
    """Returns a row per headline measure: its words, a cell for each model, and the notes on it."""
    rows = []
    for name, cells in report.overview().iterrows():
        title, explanation = meaning(name)
        notes = report.table[(report.table.measure == name) & (report.table.note != "")]
        rows.append(
            {
                "name": name,
                "title": title,
                "meaning": explanation,
                "cells": list(cells),
                "notes": [f"{row.model}: {row.note}." for row in notes.itertuples()],
            }
        )
    return rows


def _masks(report: Report) -> dict[str, Any]:
    """Returns what can be said of the masks without labels: how many were found, and what cutting out costs."""
    store = report.store
    costs = []
    for model in report.models if "background" in report.settings.studies else []:
        before, after = report.scores(model).value[["accuracy_untouched", "accuracy_own_background"]]
        costs.append({"model": model, "before": before, "after": after, "is_high": before - after > _LOST_BY_CUTTING})
    return {
        "are_given": bool(store.settings.get("own_masks")),
        "found": len(store.with_cutouts()),
        "photos": len(store),
        "unreadable": len(store.unreadable),
        "costs": costs,
        "typical": _inline(contact_sheet(store, count=8)),
        "doubtful": _inline(worst_scenes(store)),
    }


def _inline(figure: Figure) -> str:
    """Returns the figure as the address of an image, which holds the image itself."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="jpeg", dpi=110, pil_kwargs={"quality": 88, "subsampling": 0})
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
