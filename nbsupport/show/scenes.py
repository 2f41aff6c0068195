"""Pictures of the offline stage."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from nbsupport.photos.names import class_name
from nbsupport.plumbing.errors import InputError, some
from nbsupport.segment.separator import Trace
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain
from nbsupport.store import SceneStore

_SCENES_ACROSS = 8
_MOST_SCENES = 64  # on one sheet
_TITLES = {"original": "original", "background": "infilled", "grey": "grey"}


def trace_steps(traces: Sequence[Trace]) -> Figure:
    """Returns a sheet with a row per photo: boxes, mask, cut-out, hole and background."""
    figure, axes = grid(max(len(traces), 1), 5, 2.3)
    for trace, (boxes, mask, cutout, hole, background) in zip(traces, axes, strict=False):
        draw(boxes, trace.photo, "1. boxes" if trace.detections else "1. photo (own mask)")
        for number, detection in enumerate(trace.detections):
            for (left, top, right, bottom), score in zip(detection.boxes, detection.scores, strict=True):
                frame = Rectangle((left, top), right - left, bottom - top, fill=False, ec=colour(number), lw=2)
                frame.set_alpha(max(score / detection.scores.max(), 0.15))
                boxes.add_patch(frame)
        with_boxes = [detection for detection in trace.detections if len(detection.scores)]
        captions = [f"“{detection.prompt}” {detection.scores.max():.2f}" for detection in with_boxes]
        boxes.set_xlabel(plain("\n".join(captions), 32), fontsize=8)
        if trace.separation is None or trace.hole is None:
            draw(mask, trace.photo, f"miss: {trace.miss}")
            continue
        chosen = trace.separation.mask
        draw(mask, trace.photo, f"2. mask: {chosen.mean():.0%}", chosen)
        draw(cutout, np.where(chosen[..., None], trace.photo, 128), "3. cut-out")
        draw(hole, trace.photo * ~trace.hole[..., None], f"4. hole: {trace.hole.mean():.0%}")
        draw(background, trace.separation.background, "5. background")
    return figure


def contact_sheet(store: SceneStore, count: int | None = None, *, scenes: Sequence[str | int] | None = None) -> Figure:
    """Returns a sheet of scenes: photo with its mask, cut-out and background.

    The classes take turns until each is there, or else until there are ``count`` scenes. ``scenes`` chooses them by
    key or by index instead.
    """
    table = store.table()
    if scenes is not None:
        indices = _indices_of(store, [scenes] if isinstance(scenes, str) else scenes)
        return _sheet(store, indices, table.key[indices].tolist())
    class_count = table["class"].nunique()
    if count is None:
        count = min(max(class_count, _SCENES_ACROSS), _MOST_SCENES)
    misses_last = table.sample(frac=1, random_state=0).sort_values("miss", na_position="first", kind="stable")
    turns = misses_last.groupby("class").cumcount()
    indices = sorted(turns.sort_values(kind="stable").index[:count])
    figure = _sheet(store, indices, [class_name(name) for name in table["class"][indices]])
    if count < class_count:
        figure.suptitle(f"{count} of the {class_count:,} classes", fontsize=9)
    return figure


def _indices_of(store: SceneStore, scenes: Sequence[str | int]) -> list[int]:
    if not 1 <= len(scenes) <= _MOST_SCENES:
        raise InputError(f"A contact sheet takes 1 to {_MOST_SCENES} scenes, but got {len(scenes):,}.")
    index_of: dict[str | int, int] = {index: index for index in range(len(store))}
    index_of.update({key: index for index, key in enumerate(store.column("key").to_pylist())})
    if strangers := [str(scene) for scene in scenes if scene not in index_of]:
        raise InputError(f"The store {store.path} has no scene {some(strangers)}.")
    return [index_of[scene] for scene in scenes]


def worst_scenes(store: SceneStore, each: int = 2) -> Figure:
    """Returns a sheet of scenes to look at: misses, the most doubted masks, and the smallest and largest."""
    table = store.table()
    done = table[table.miss.isna()]
    reasons = {}
    for index, reason in table.miss.dropna().head(each).items():
        reasons[index] = f"miss: {reason}"
    for index, doubt in done.doubt.nlargest(each).items():
        reasons[index] = f"doubt: {doubt:.0%}"
    for index, ratio in done.ratio.nsmallest(each).items():
        reasons.setdefault(index, f"smallest: {ratio:.1%}")
    for index, ratio in done.ratio.nlargest(each).items():
        reasons.setdefault(index, f"largest: {ratio:.0%}")
    titles = [f"{class_name(table['class'][index])}\n{reason}" for index, reason in reasons.items()]
    return _sheet(store, list(reasons), titles)


def _sheet(store: SceneStore, indices: list[int], titles: list[str]) -> Figure:
    """Returns the scenes in bands of three rows."""
    bands = max(math.ceil(len(indices) / _SCENES_ACROSS), 1)
    across = math.ceil(len(indices) / bands)
    figure, axes = grid(3 * bands, across, 1.45, ["photo and mask", "cut-out", "background"] * bands)
    frames = np.hstack(np.split(axes, bands)).T  # [scenes, 3]
    for index, title, (photo, cutout, background) in zip(indices, titles, frames, strict=False):
        scene = store[index]
        draw(photo, scene.original, title, scene.mask)
        cutout.set(frame_on=scene.cutout is not None, facecolor="grey")
        draw(cutout, scene.cutout)
        draw(background, scene.background)
    return figure


def evidence_plot(evidence: pd.DataFrame) -> Figure:
    """Returns a plot of the class's probability on each kind of picture, sorted: the area under a curve is the mean."""
    figure, (axis,) = panels(1, 6.5, 3)
    shares = (np.arange(len(evidence)) + 0.5) / len(evidence)
    for number, (column, title) in enumerate(_TITLES.items()):
        label = f"{title}: {evidence[column].mean():.1%} on average"
        axis.plot(shares, evidence[column].sort_values(ascending=False), color=colour(number), label=label)
    axis.set(xlabel=f"of {len(evidence):,} scenes, sorted", ylabel="probability of the class", xlim=(0, 1), ylim=(0, 1))
    for scale in (axis.xaxis, axis.yaxis):
        scale.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure


def store_statistics(store: SceneStore, pruning: float = 0.8) -> Figure:
    """Returns plots of how large the objects are, where they lie, and which classes lose most photos."""
    figure, (sizes, places, classes) = panels(3, 3.9)
    geometry = store.geometry
    done = geometry.ratio > 0
    sizes.hist(geometry.ratio[done], bins=25, range=(0, 1), color=colour(0))
    sizes.axvline(pruning, color=colour(1), ls="--", label="backgrounds pruned from here")
    sizes.set(xlabel="mask's share of the photo", ylabel="scenes", title="Object size")
    sizes.margins(y=0.15)
    sizes.legend(fontsize=8, loc="upper right", framealpha=1, edgecolor="white")

    x = (geometry.left + geometry.right)[done] / (2 * geometry.width[done])
    y = (geometry.top + geometry.bottom)[done] / (2 * geometry.height[done])
    *_, heat_map = places.hist2d(x, y, bins=15, range=[[0, 1], [0, 1]], cmap="Blues")
    figure.colorbar(heat_map, label="scenes")
    places.set(title="Centre of the object's box", aspect="equal", ylim=(1, 0), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])

    counts = store.counts()
    losses = counts.missed + counts.unreadable
    worst = counts.loc[losses.nlargest(12).index[::-1]]
    for number, kind in enumerate(worst):
        before = worst.iloc[:, :number].sum(axis=1)
        classes.barh(range(len(worst)), worst[kind], left=before, color=colour(number), label=kind)
    classes.set_yticks(range(len(worst)), [plain(class_name(name), 24) for name in worst.index], fontsize=8)
    title = "Classes, those with most losses" if len(counts) > len(worst) else "Classes"
    classes.set(xlabel="photos", title=title)
    classes.legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
