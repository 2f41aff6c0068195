"""An exported model is kept only if it gives the logits of the model that it was made from."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from skimage import data

from nbsupport.models.classifier import Classifier
from nbsupport.plumbing.errors import InputError


@torch.no_grad()
def check_agreement(model: Classifier, exported: Callable[[Image.Image], np.ndarray], tolerance: float) -> float:
    """Returns the largest difference of logits on a test photo. It may be ``tolerance`` of the largest logit."""
    photo = Image.fromarray(data.chelsea())
    ours = model(model.preprocessing(photo)[None] / 255).numpy()
    difference = float(np.abs(exported(photo) - ours).max())
    if not difference <= tolerance * np.abs(ours).max(initial=0.1):
        raise InputError(
            f"Exported, {model.source['name']} gives logits that differ by {difference:.2g}, so nothing is written."
        )
    return difference
