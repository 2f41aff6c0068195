"""Draws docs/pictures/scenes.jpg: three of scikit-image's photos, taken apart by ``careful`` and recombined."""

import tempfile
from pathlib import Path

from PIL import Image, ImageOps
from skimage import data

from nbsupport import Recombination, RecombinedDataset, build_store, open_photos
from nbsupport.show.canvas import draw, grid

PICTURE = Path(__file__).parent / "pictures" / "scenes.jpg"
PHOTOS = {"cup": data.coffee, "person": data.astronaut, "rocket": data.rocket}
TITLES = ["photo", "cut-out", "background", "recombined", "and again", "and again"]
SMALLER_ON_ANY = Recombination(originals=0, size_factor=0.5, sigma_max=2, max_class_left=None)


def main(folder: Path) -> None:
    for name, photo in PHOTOS.items():
        (folder / "photos" / name).mkdir(parents=True)
        ImageOps.fit(Image.fromarray(photo()), (400, 400)).save(folder / "photos" / name / "photo.png")
    store = build_store(open_photos(folder / "photos", None), folder / "store", preset="careful")
    views = [RecombinedDataset(store, SMALLER_ON_ANY, crop="whole", seed=seed) for seed in range(3)]
    figure, axes = grid(len(store), len(TITLES), side=1.7)
    for index, row in enumerate(axes):
        scene = store[index]
        assert scene.cutout is not None
        cutout = ImageOps.pad(scene.cutout, (400, 400))
        pictures = [scene.original, cutout, scene.background, *(view[index][0] for view in views)]
        for axis, picture, title in zip(row, pictures, TITLES, strict=True):
            draw(axis, picture)
            axis.set_title(title if index == 0 else "", fontsize=12)
    figure.savefig(PICTURE, dpi=100, pil_kwargs={"quality": 85})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
