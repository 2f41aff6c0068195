"""Specific against general prompts, and one candidate against three, with the ``fast`` preset.

    python benchmarks/prompts.py DATA PHOTOS

DATA is the folder that ``labelled_objects.py`` reads; its pets are named by breed, each a type of cat or dog, and
those a type of animal. PHOTOS holds folders of ImageNet classes. The class evidence left in their backgrounds is
ResNet-50's, which is not among the judges.
"""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from labelled_objects import as_photos, ious, whole_set

from nbsupport import build_store, load_classifier, open_photos
from nbsupport.measure import class_evidence


def main(data: Path, photos: Path) -> None:
    pets = list(whole_set(data, "pets"))
    # The data set writes the breeds of cats with a capital.
    lineages = {pet.class_name: ["cat" if pet.class_name[0].isupper() else "dog", "animal"] for pet in pets}
    model, rows = load_classifier("resnet50.a1_in1k"), {}
    for candidates, prompt in product((1, 3), ("specific", "general")):
        settings: dict[str, Any] = {"prompt": prompt, "candidates": candidates}
        with tempfile.TemporaryDirectory() as scratch:
            pet_photos = as_photos(pets, Path(scratch, "pets"))
            overlaps = ious(pets, build_store(pet_photos, Path(scratch, "pet_store"), prompts=lineages, **settings))
            started = time.perf_counter()
            store = build_store(open_photos(photos, None), Path(scratch, "store"), **settings)
            seconds = time.perf_counter() - started
            found = class_evidence(store, model, None).mean(numeric_only=True)
            rows[candidates, prompt] = {
                "pets' IoU": overlaps.mean(),
                "missed": store.counts().missed.sum() / len(store),
                "on originals": found.original,
                "on backgrounds": found.background,
                "hole's area": found.hole,
                "s a photo": seconds / len(store),
            }
    print(pd.DataFrame(rows).T.rename_axis(["candidates", "prompt"]).round(3).to_string())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
