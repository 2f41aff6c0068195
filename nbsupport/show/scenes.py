"""Pictures of the offline stage."""

from collections.abc import Sequence

import numpy as np
from matplotlib.patches import Rectangle

from nbsupport.photos.names import class_name
from nbsupport.segment.separator import Trace
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain, spread
from nbsupport.store import SceneStore


def trace_steps(traces: Sequence[Trace]) -> Figure:
    """Returns a sheet with a row per photo: boxes, mask, cut-out, hole and background."""
    figure, axes = grid(max(len(traces), 1), 5, 2.3)
    for trace, (boxes, mask, cutout, hole, background) in zip(traces, axes, strict=False):
        draw(boxes, trace.photo, "1. boxes" if trace.detections else "1. photo (own mask)")
        for number, detection in enumerate(trace.detections):
            for left, top, right, bottom in detection.boxes:
                boxes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, ec=colour(number), lw=2))
        with_boxes = [detection for detection in trace.detections if len(detection.scores)]
        captions = [f"“{detection.prompt}” {detection.scores[0]:.2f}" for detection in with_boxes]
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


def contact_sheet(store: SceneStore, count: int = 8) -> Figure:
    """Returns a sheet of scenes spread over the store: photo with its mask, cut-out and background."""
    indices = spread(len(store), count)
    return _sheet(store, indices, [class_name(store.classes[store[i].label]) for i in indices])


def worst_scenes(store: SceneStore, each: int = 2) -> Figure:
    """Returns a sheet of doubtful scenes: misses, the smallest and largest masks, and the weakest detections."""
    table = store.table()
    done = table[table.miss.isna()]
    doubts = {}
    for index, reason in table.miss.dropna().head(each).items():
        doubts[index] = f"miss: {reason}"
    for index, score in done.detection_score.dropna().nsmallest(each).items():
        doubts[index] = f"weakest box: {score:.3f}"
    for index, ratio in done.ratio.nsmallest(each).items():
        doubts[index] = f"smallest: {ratio:.1%}"
    for index, ratio in done.ratio.nlargest(each).items():
        doubts[index] = f"largest: {ratio:.0%}"
    titles = [f"{class_name(table['class'][index])}\n{doubt}" for index, doubt in doubts.items()]
    return _sheet(store, list(doubts), titles)


def _sheet(store: SceneStore, indices: list[int], titles: list[str]) -> Figure:
    figure, axes = grid(3, len(indices), 1.45, ["photo and mask", "cut-out", "background"])
    for index, title, (photo, cutout, background) in zip(indices, titles, axes.T, strict=True):
        scene = store[index]
        draw(photo, scene.original, title, scene.mask)
        cutout.set(frame_on=scene.cutout is not None, facecolor="grey")
        draw(cutout, scene.cutout)
        draw(background, scene.background)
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
