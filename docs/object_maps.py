"""Draws docs/pictures/object_maps.jpg: a branch on a pretrained ViT, and its objects on the photos of scikit-image.

    python docs/object_maps.py PHOTOS --out outputs/object-maps

PHOTOS has a folder per ImageNet class. The branch learns from them, and none of them is shown.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from nbsupport import LLB, load_classifier, open_photos
from nbsupport.llb import get_branches
from nbsupport.photos import sample_photos
from nbsupport.photos.collection import Photos
from nbsupport.show.objects import object_parts
from nbsupport.train import Execution, get_recipe, load_branches, new_branches, prepare_backbone, train_llb

BACKBONE = "vit_small_patch16_224.augreg_in21k_ft_in1k"
BRANCH = get_branches(objects=64, blocks=1, entry_blocks=0, temperature=1)
RECIPE = get_recipe("llb_small", epochs=12, batch_size=32, weight_decay=0)
PICTURE = Path(__file__).parent / "pictures" / "object_maps.jpg"


def trained_model(training: Photos, validation: Photos, out: Path) -> LLB:
    """Returns a small branch on the ViT."""
    backbone = prepare_backbone(load_classifier(BACKBONE), training, out, head="keep")
    run = train_llb(
        new_branches(backbone, BRANCH),
        training,
        validation,
        RECIPE,
        out / "runs" / "llb",
        cached_tokens=True,
        cache_folder=out / "cache",
        execution=Execution(precision="bfloat16", evaluate_every=RECIPE.epochs),
    )
    return load_branches(run)["llb"]


@torch.no_grad()
def objects_of(model: LLB, photo: Image.Image) -> np.ndarray:
    """Returns each patch's most probable object, [side, side]."""
    tokens = model.tokens(model.preprocessing(photo)[None] / 255)
    objects = model.branch(tokens).assignment.argmax(-1).numpy()
    side = round(objects.size**0.5)
    return objects.reshape(side, side)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()

    photos = open_photos(options.photos, split=None)
    validation = photos.at_most(8)  # a run needs some; their score is not used
    model = trained_model(photos.without(validation), validation, options.out)

    shown = sample_photos(options.out)
    samples = [shown[index][0] for index in range(len(shown))]
    crops = [model.preprocessing.crop(photo) for photo in samples]
    figure = object_parts(crops, [objects_of(model, photo) for photo in samples])
    figure.savefig(PICTURE, dpi=100, pil_kwargs={"quality": 85})


if __name__ == "__main__":
    main()
