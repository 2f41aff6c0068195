"""Pictures of ForAug's design choices, and how their runs compare."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from nbsupport.photos.names import class_name
from nbsupport.recombine import Recombination, RecombinedDataset
from nbsupport.recombine.crops import Crop
from nbsupport.recombine.studies import Arm
from nbsupport.runs import Run
from nbsupport.segment.candidates import grow
from nbsupport.segment.plain_infill import PLAIN_INFILLS
from nbsupport.segment.settings import PAPER_GROWTH
from nbsupport.show.canvas import Figure, colour, draw, grid, panels, plain, spread
from nbsupport.store import SceneStore

_SIDE = 160


def example_scenes(store: SceneStore, count: int) -> list[int]:
    """Returns the indices of up to ``count`` scenes with a cut-out, evenly spaced."""
    with_cutouts = store.with_cutouts()
    return with_cutouts[spread(len(with_cutouts), count)].tolist()


def example_data(store: SceneStore, settings: Recombination, crop: Crop) -> RecombinedDataset:
    """Returns a data set of small, unflipped pictures, whose indices are those of the store."""
    return RecombinedDataset(store, replace(settings, misses="original"), size=_SIDE, crop=crop, flip=False, epochs=100)


def label_text(classes: Sequence[str], weights: Mapping[int, float]) -> str:
    """Returns a sample's class in words, or a line for each class with its weight if the label is mixed."""
    lines = []
    for label, weight in weights.items():
        name = class_name(classes[label])
        lines.append(f"{weight:.0%} {name}" if weight < 1 else name)
    return "\n".join(lines)


def study_sheet(store: SceneStore, arms: Mapping[str, Arm], rows: int = 2, crop: Crop = "whole") -> Figure:
    """Returns a sheet with a column per arm, all with the same random draws in the first epoch, over their labels."""
    scenes = example_scenes(store, rows)
    figure, axes = grid(len(scenes), len(arms), min(1.7, 10.5 / len(arms)))
    for column, (name, arm) in zip(axes.T, arms.items(), strict=True):
        data = example_data(store, arm.recombination, crop)
        title = plain(name.replace("=", "=\n"), 14)
        for row, (axis, scene) in enumerate(zip(column, scenes, strict=True)):
            sample = data.sample(scene)
            draw(axis, sample.image, title if row == 0 else "")
            axis.set_xlabel(plain(label_text(store.classes, sample.weights), 18), fontsize=7)
    return figure


def infill_sheet(store: SceneStore, count: int = 3) -> Figure:
    """Returns a sheet of some scenes' backgrounds: as stored, and under each infill that needs no weights."""
    scenes = [store[index] for index in example_scenes(store, count)]
    figure, axes = grid(len(scenes), 2 + len(PLAIN_INFILLS), 1.7)
    for row, scene in enumerate(scenes):
        assert scene.mask is not None
        hole = grow(scene.mask, store.settings.get("hole_growth", PAPER_GROWTH))
        pictures: dict[str, object] = {"photo": scene.original, "in the store": scene.background}
        for name, infill in PLAIN_INFILLS.items():
            pictures[name] = infill(np.asarray(scene.original), hole)
        for axis, (name, picture) in zip(axes[row], pictures.items(), strict=True):
            draw(axis, picture, name if row == 0 else "")
    return figure


def position_clouds(store: SceneStore, arms: Mapping[str, Arm], count: int = 1500) -> Figure:
    """Returns a plot per arm of where the object's centre falls in many plans."""
    pasting = {name: arm for name, arm in arms.items() if arm.recombination.originals != 1}
    pasting = pasting or dict(arms)  # where none pastes, each shows where it would
    figure, (axes,) = grid(1, len(pasting), 1.9)
    scenes = example_scenes(store, count)
    for axis, (name, arm) in zip(axes, pasting.items(), strict=True):
        data = example_data(store, replace(arm.recombination, originals=0), "whole")
        across = []
        down = []
        for draw_number in range(count):
            plan = data.plan(scenes[draw_number % len(scenes)], draw_number)
            paste = plan.paste
            if paste is None:  # the user's rule has chosen the untouched photo
                continue
            width, height = (_SIDE, _SIDE) if paste.after_crop else store.geometry.size(plan.background)
            across.append((paste.left + paste.width / 2) / width)
            down.append((paste.top + paste.height / 2) / height)
        axis.scatter(across, down, s=3, alpha=0.3, color=colour(0), linewidths=0)
        axis.set(xlim=(0, 1), ylim=(1, 0), aspect="equal", frame_on=True)
        draw(axis, None, name)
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
