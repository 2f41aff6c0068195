"""A model's answers for photos that need no labels."""

from pathlib import Path

import pandas as pd
import torch

from nbsupport.models.classifier import Classifier
from nbsupport.photos import open_photos
from nbsupport.photos.archives import is_archive, unpacked
from nbsupport.photos.collection import Photos, check_one_scale
from nbsupport.photos.folders import files_under
from nbsupport.photos.names import printable
from nbsupport.photos.reader import is_photo
from nbsupport.plumbing.checks import BatchSize, checked
from nbsupport.plumbing.devices import pick_workers
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.progress import Progress
from nbsupport.train.evaluate import PhotoBatches


def unlabelled_photos(path: Path) -> Photos:
    """Returns one photo, or those in a folder or archive at any depth. Anything else is left to :func:`open_photos`."""
    if not path.exists():
        raise InputError(f"There is no {printable(path)}.")
    path = unpacked(path) if is_archive(path) else path
    root, files = (path, files_under(path)) if path.is_dir() else (path.parent, [path.name])
    keys = [file for file in files if is_photo(file)]
    if not keys:
        return open_photos(path, None)
    if others := [printable(file) for file in files if not is_photo(file)]:
        print(f"Passed over, since their endings are not those of photos: {some(others)}.")
    photos = Photos(root, None, ["unlabelled"], keys, [0] * len(keys))
    check_one_scale([photos])
    return photos


@torch.no_grad()
def predict(model: Classifier, photos: Photos, batch_size: int = 32) -> pd.DataFrame:
    """Returns the ``path``, likeliest ``label`` and its ``probability`` of each readable photo, by its index."""
    model.check_trained()
    batch_size = checked("batch_size", batch_size, BatchSize)
    indices = photos.reading_order(range(len(photos)))
    batches = PhotoBatches(photos, model.preprocessing, batch_size, pick_workers(model.device), indices)
    rows = {}
    with Progress("Predicting", len(photos), "photos") as progress:
        for batch in batches:
            logits = model(batch.images.to(model.device) / 255)
            if logits.shape[1] != len(model.classes) or logits.isnan().any():
                raise InputError(f"{model.source['name']} should give {len(model.classes)} logits, none of them NaN.")
            probabilities, outputs = logits.softmax(1).max(1)
            for index, output, probability in zip(batch.indices.tolist(), outputs, probabilities, strict=True):
                rows[index] = printable(photos.keys[index]), model.classes[output], round(float(probability), 6)
            progress.update(len(logits))
    return pd.DataFrame.from_dict(rows, orient="index", columns=["path", "label", "probability"]).sort_index()
