"""Is the object really gone? What a classifier still finds in the backgrounds, and the scenes that deserve a look."""

import numpy as np
import pandas as pd
import torch
from PIL import Image

from nbsupport.models.classifier import Classifier
from nbsupport.models.matching import find_outputs
from nbsupport.plumbing.progress import Progress
from nbsupport.segment.candidates import grow
from nbsupport.segment.plain_infill import grey
from nbsupport.segment.settings import PAPER_GROWTH
from nbsupport.store import SceneStore

_PICTURES = ["original", "background", "grey"]


@torch.no_grad()
def class_evidence(store: SceneStore, model: Classifier, max_photos: int | None = 200) -> pd.DataFrame:
    """A row per scene: its class's probability on the ``original``, the ``background``, and with a ``grey`` hole.

    ``top_original`` and so on say whether that class is the model's answer. For a class that the model does not know
    (``known``), its answer on the original stands in. The model sees the whole photo, stretched.
    """
    outputs = find_outputs(store.classes, model.classes)
    whole, rows = model.changed(crop_fraction=1, squash=True).eval(), []
    growth, scenes = store.settings.get("hole_growth", PAPER_GROWTH), store.with_cutouts(max_photos).tolist()
    with Progress("Looking for what is left", len(scenes), "photos") as progress:
        for index in scenes:
            scene = store[index]
            assert scene.mask is not None and scene.background is not None
            hole = grow(scene.mask, growth)
            pictures = scene.original, scene.background, Image.fromarray(grey(np.asarray(scene.original), hole))
            images = torch.stack([whole.preprocessing(picture) for picture in pictures])
            found = whole(images.to(model.device) / 255).softmax(1).cpu()
            output = outputs[scene.label]
            target = int(found[0].argmax()) if output is None else output
            rows.append(
                {"key": scene.key, "known": output is not None, "hole": hole.mean()}
                | dict(zip(_PICTURES, found[:, target].tolist(), strict=True))
                | {f"top_{name}": bool(top) for name, top in zip(_PICTURES, found.argmax(1) == target, strict=True)}
            )
            progress.update()
    return pd.DataFrame(rows, index=pd.Index(scenes, name="scene"))


def doubtful_scenes(store: SceneStore, evidence: pd.DataFrame | None = None) -> dict[int, str]:
    """Every scene that has a cut-out, with a reason to look at it: the worst by each measure in turn."""
    done = store.table().query("ratio > 0")
    rankings = {
        "class left: {:.0%}": -evidence.background if evidence is not None else pd.Series(dtype=float),
        "weak box: {:.3f}": done.detection_score.dropna(),
        "small mask: {:.1%}": done.ratio,
        "large mask: {:.0%}": -done.ratio,
    }
    parts = [
        pd.DataFrame({"why": why, "value": own, "turn": own.rank(method="first")}) for why, own in rankings.items()
    ]
    order = pd.concat(part for part in parts if len(part)).sort_values("turn", kind="stable")
    order = order[~order.index.duplicated() & order.index.isin(done.index)]
    return {scene: why.format(abs(value)) for scene, why, value, _ in order.itertuples()}
