"""The offline stage against the straightforward way: one photo, one prompt and one pass of SAM at a time.

    python benchmarks/stage.py PHOTOS [COUNT]

Both run the ``fast`` preset's models and rules, with one prompt per photo and with three, and their masks must agree.
Loading the models is not timed. Without judges, candidates are chosen by size and rank; the second run has them.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbsupport import open_photos
from nbsupport.photos.collection import Photos
from nbsupport.segment import get_segmentation
from nbsupport.segment.build import Stage
from nbsupport.segment.candidates import iou, make_candidates
from nbsupport.segment.separator import Trace
from nbsupport.store.updates import update_store


@torch.inference_mode()
def straightforward(stage: Stage, index: int) -> Trace:
    trace, finder = stage.read(index), stage.finder
    masks: list[np.ndarray] = []
    assert isinstance(trace, Trace)
    for prompt in stage.prompts[trace.label]:
        ((detection,),) = finder.detector([trace.photo], [[prompt]])
        trace.detections.append(detection)
        masks += finder.segmenter([trace.photo], [detection.boxes]) if len(detection.boxes) else []
    trace.candidates = make_candidates(trace.detections, np.concatenate(masks)) if masks else []
    stage.finish(trace)
    return trace


def compare(title: str, photos: Photos, **changes: Any) -> None:
    stage = Stage(photos, get_segmentation("fast", **changes), "auto")
    straightforward(stage, 0)  # loads the models
    started = time.perf_counter()
    traces = [straightforward(stage, index) for index in range(len(photos))]
    halfway = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        store = update_store(Path(scratch, "store"), photos, stage.row_maker(batch_size=4))
        slow, fast = halfway - started, time.perf_counter() - halfway
        pairs = [(getattr(trace.separation, "mask", None), store[i].mask) for i, trace in enumerate(traces)]
    worst = min(float(a is b) if a is None or b is None else iou(a, b) for a, b in pairs)
    times = f"{slow / len(photos):.2f} s a photo against {fast / len(photos):.2f} s"
    print(f"{title}: {times}, {slow / fast:.2f}x; the least IoU between their masks is {worst:.4f}")
    if worst < 0.99:
        sys.exit("The two ways do not give the same masks.")


if __name__ == "__main__":
    some = open_photos(sys.argv[1], None).at_most(int(sys.argv[2]) if sys.argv[2:] else 32)
    compare("Three prompts", some, candidates=3, judges=[])
    compare("Three prompts and a judge", some, candidates=3)
    compare("One prompt", some, candidates=1)
