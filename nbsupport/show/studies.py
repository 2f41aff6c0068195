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
    done = store.with_cutouts()
    return done[spread(len(done), count)].tolist()


def example_data(store: SceneStore, settings: Recombination, crop: Crop) -> RecombinedDataset:
    return RecombinedDataset(store, replace(settings, misses="original"), size=_SIDE, crop=crop, flip=False, epochs=100)


def study_sheet(store: SceneStore, arms: Mapping[str, Arm], rows: int = 2, crop: Crop = "whole") -> Figure:
    """A column per arm, all with the same random draws, in the first epoch. Under each is the label it would get."""
    scenes = example_scenes(store, rows)
    figure, axes = grid(len(scenes), len(arms), min(1.7, 10.5 / len(arms)))
    for column, (name, arm) in zip(axes.T, arms.items(), strict=True):
        data = example_data(store, arm.recombination, crop)
        for axis, scene in zip(column, scenes, strict=True):
            sample = data.sample(scene)
            draw(axis, sample.image, plain(name.replace("=", "=\n"), 14) * (axis is column[0]))
            shares = {class_name(store.classes[label]): share for label, share in sample.weights.items()}
            label = "\n".join(f"{share:.0%} " * (share < 1) + name for name, share in shares.items())
            axis.set_xlabel(plain(label, 18), fontsize=7)
    return figure


def infill_sheet(store: SceneStore, count: int = 3) -> Figure:
    """Some scenes' backgrounds: as stored, and under each infill that needs no weights."""
    scenes = [store[index] for index in example_scenes(store, count)]
    figure, axes = grid(len(scenes), 2 + len(PLAIN_INFILLS), 1.7)
    for row, scene in zip(axes, scenes, strict=True):
        assert scene.mask is not None
        hole = grow(scene.mask, store.settings.get("hole_growth", PAPER_GROWTH))
        pictures: dict[str, object] = {"photo": scene.original, "in the store": scene.background}
        pictures |= {name: infill(np.asarray(scene.original), hole) for name, infill in PLAIN_INFILLS.items()}
        for axis, (name, picture) in zip(row, pictures.items(), strict=True):
            draw(axis, picture, name * (scene is scenes[0]))
    return figure


def position_clouds(store: SceneStore, arms: Mapping[str, Arm], count: int = 1500) -> Figure:
    """Where the object's centre falls, in many plans of each arm."""
    pasting = {name: arm for name, arm in arms.items() if arm.recombination.originals != 1}
    pasting = pasting or dict(arms)  # where none pastes, each shows where it would
    figure, (axes,) = grid(1, len(pasting), 1.9)
    scenes = example_scenes(store, count)
    for axis, (name, arm) in zip(axes, pasting.items(), strict=True):
        data, centres = example_data(store, replace(arm.recombination, originals=0), "whole"), []
        for draw_number in range(count):
            plan = data.plan(scenes[draw_number % len(scenes)], draw_number)
            assert (paste := plan.paste) is not None
            width, height = (_SIDE, _SIDE) if paste.after_crop else store.geometry.size(plan.background)
            centres.append(((paste.left + paste.width / 2) / width, (paste.top + paste.height / 2) / height))
        axis.scatter(*zip(*centres, strict=True), s=3, alpha=0.3, color=colour(0), linewidths=0)
        axis.set(xlim=(0, 1), ylim=(1, 0), aspect="equal", frame_on=True)
        draw(axis, None, name)
    return figure


def arm_bars(arms: Mapping[str, Sequence[Run]], title: str = "") -> Figure:
    """Each arm's mean top-1, with a dot per seed. The dashed line is the first arm's."""
    figure, (axis,) = panels(1, 6, 1 + 0.3 * len(arms))
    scores = [[100 * run.accuracy for run in runs] for runs in arms.values()]
    means = [float(np.mean(each)) for each in scores]
    axis.barh(range(len(arms)), means, color=[colour(7)] + [colour(5)] * (len(arms) - 1))
    for row, each in enumerate(scores):
        axis.plot(each, [row] * len(each), ".", color="black", ms=4)
        label = "not scored" if np.isnan(means[row]) else f"{means[row]:.1f}"
        axis.text(0.01, row, label, transform=axis.get_yaxis_transform(), va="center", fontsize=8)
    axis.axvline(means[0], color="black", ls="--", lw=1)
    axis.set_yticks(range(len(arms)), [plain(name, 40) for name in arms], fontsize=9)
    axis.set(xlabel="top-1 in percent", title=plain(title), ylim=(len(arms) - 0.5, -0.5))
    return figure
