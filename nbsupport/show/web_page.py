"""Verdicts and audits as one HTML file with its pictures inside, for a reader who has not read the manual."""

import base64
import io
import os
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from PIL import Image
from skimage.segmentation import find_boundaries
from torch import Tensor

from nbsupport.measure.bias import verdicts as rules
from nbsupport.measure.bias.report import Report
from nbsupport.measure.bias.swaps import Swaps
from nbsupport.measure.bias.verdicts import Verdict
from nbsupport.measure.choice import Choice
from nbsupport.measure.contexts import Contexts, background_of
from nbsupport.photos.names import class_name, printable
from nbsupport.plumbing.files import atomic
from nbsupport.plumbing.reuse import COMMAND
from nbsupport.show.canvas import Figure, spread
from nbsupport.show.meanings import meaning
from nbsupport.store import SceneStore

_EXAMPLES = 6
_PIXELS = 224


def save_page(
    path: Path,
    verdicts: Mapping[str, Verdict],
    stores: Mapping[str, SceneStore],
    facts: Mapping[str, object],
    *,
    choice: Choice | None = None,
    accuracy: Mapping[str, pd.DataFrame] | None = None,
    contexts: Contexts | None = None,
    by_context: pd.DataFrame | None = None,
    has_state_dict: bool = False,
    report: Report | None = None,
    figures: Sequence[Figure] = (),
) -> None:
    """Writes the page. ``facts`` say how it was made, and ``accuracy`` has a :func:`group_table` for each split.

    ``by_context`` is one more, for the groups of the ``contexts``.
    """
    facts = {
        **facts,
        **{f"Photos, {split}": photo_counts(store) for split, store in stores.items()},
        "Version": f"nbsupport {version('nbsupport')}",
        "Command": os.environ.get(COMMAND, "none: it was run from Python"),
    }
    template = files(__package__).joinpath("web_page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True, undefined=jinja2.StrictUndefined).render(
        verdicts=verdicts,
        facts=facts,
        choice=choice,
        accuracy=accuracy or {},
        measures=_measure_rows(report) if report else [],
        models=report.models if report else list(verdicts),
        figures=[_inline(Image.open(io.BytesIO(figure._repr_png_()))) for figure in figures],
        swapped={model: _swapped(verdict) for model, verdict in verdicts.items()},
        backgrounds={model: _alone(verdict) for model, verdict in verdicts.items()},
        masks=_masks(list(stores.values())[-1]),
        contexts=contexts,
        by_context=by_context,
        has_state_dict=has_state_dict,
        places={} if by_context is None or contexts is None else _places(contexts, stores["train"]),
        rules=rules,
        points=rules.points,
        name=class_name,
    )
    with atomic(path) as temporary:
        temporary.write_text(printable(page), encoding="utf-8")


def photo_counts(store: SceneStore) -> str:
    """Returns, in words, how many of a store's photos are used, and how many are left out."""
    cut_out = int(store.has_cutout().sum())
    parts = [f"{len(store):,} used, of which {cut_out:,} were cut out"]
    if store.unreadable:
        parts.append(f"{len(store.unreadable):,} left out as unreadable")
    return "; ".join(parts)


def _measure_rows(report: Report) -> list[dict[str, Any]]:
    """Returns a row per headline measure and group: its words, a cell for each model, and the notes on it."""
    shown = [name for name, measure in report.measures.items() if measure.headline or name.startswith("group: ")]
    rows = []
    for name, cells in report.overview(shown).iterrows():
        title, explanation = meaning(name)
        noted = report.table[(report.table.measure == name) & (report.table.note != "")]
        notes = [f"{row.model}: {row.note}." for row in noted.itertuples()]
        rows.append({"name": name, "title": title, "meaning": explanation, "cells": list(cells), "notes": notes})
    return rows


def taking_turns(rows: pd.DataFrame, score: str, column: str) -> pd.DataFrame:
    """Returns the row with the highest score for each value in ``column``, then the second of each, and so on."""
    rows = rows.sort_values(score, ascending=False, kind="stable")
    return rows.iloc[np.argsort(rows.groupby(column).cumcount().to_numpy(), kind="stable")]


def _swapped(verdict: Verdict) -> list[dict[str, Any]]:
    """Returns the objects that the model knows on a friendly background, and most surely mistakes on a hostile one."""
    examples = []
    for swaps in verdict.swaps[-1:]:
        pairs = swaps.pairs
        lost = pairs[(pairs.on_friendly == pairs["class"]) & (pairs.on_hostile != pairs["class"])]
        lost = lost.assign(clarity=np.minimum(lost.lead_friendly, -lost.lead_hostile))
        for pair in taking_turns(lost, "clarity", "class").drop_duplicates("scene").head(_EXAMPLES).itertuples():
            pictures = [
                _shown(swaps, pair.friendly, pair.scene, f"friendly: says {class_name(pair.on_friendly)}"),
                _shown(swaps, pair.hostile, pair.scene, f"hostile: says {class_name(pair.on_hostile)}"),
            ]
            examples.append({"file": _file(swaps.store, pair.scene), "pictures": pictures})
    return examples


def _alone(verdict: Verdict) -> list[dict[str, Any]]:
    """Returns the clean backgrounds of which the model is surest."""
    examples = []
    for swaps in verdict.swaps[-1:]:
        for row in taking_turns(swaps.alone, "confidence", "answer").head(_EXAMPLES).itertuples():
            picture = _shown(swaps, row.scene, None, f"says {class_name(row.answer)}")
            examples.append({"file": _file(swaps.store, row.scene), "pictures": [picture]})
    return examples


def _places(contexts: Contexts, store: SceneStore) -> dict[str, list[str]]:
    """Returns the most typical backgrounds of each context."""
    typical = contexts.typical(_EXAMPLES)
    return {name: [_inline(background_of(store, scene), _PIXELS) for scene in typical[name]] for name in typical}


def _masks(store: SceneStore) -> list[dict[str, Any]]:
    """Returns an even sample of scenes, each as its photo with the mask's outline, and its background."""
    cut_out = store.with_cutouts()
    examples = []
    for index in cut_out[spread(len(cut_out), _EXAMPLES)].tolist():
        scene = store[index]
        outlined = np.array(scene.original)
        outlined[find_boundaries(scene.mask)] = (255, 225, 0)
        pictures = {"photo and mask": Image.fromarray(outlined), "background": scene.background}
        shown = [{"image": _inline(picture, _PIXELS), "caption": caption} for caption, picture in pictures.items()]
        examples.append({"file": _file(store, index), "pictures": shown})
    return examples


def _file(store: SceneStore, scene: int) -> str:
    return f"{store[scene].key} ({store.path.name})" if store.path.parent.name == "stores" else store[scene].key


def _shown(swaps: Swaps, background: int, scene: int | None, caption: str) -> dict[str, str]:
    pixels: Tensor = swaps.picture(background, scene)
    return {"image": _inline(Image.fromarray(pixels.permute(1, 2, 0).numpy()), _PIXELS), "caption": caption}


def _inline(picture: Any, longest_side: int = 4096) -> str:
    """Returns a Pillow image as an address that holds the image itself."""
    picture = picture.convert("RGB")
    picture.thumbnail((longest_side, longest_side))
    buffer = io.BytesIO()
    picture.save(buffer, format="jpeg", quality=88, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
