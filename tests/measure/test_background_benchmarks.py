"""ImageNet-9 and CounterAnimal, on folders in their layouts whose pixels tell a model what to answer."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from planted import classifier
from scenes import ellipse, save, store_of
from torch import nn

from nbsupport import InputError, audit
from nbsupport.measure.intervals import bootstrap_means, summary
from nbsupport.photos.names import imagenet_lineages
from nbsupport.photos.published import imagenet9_groups
from nbsupport.show import background_arrows


class Obedient(nn.Module):
    def forward(self, images):
        red, green, _ = (255 * images[:, :, 0, 0]).round().long().T
        return nn.functional.one_hot((red + 250 * green) % 1000, 1000).float()


def says(path, index):
    """Only the corner pixel, which any crop would lose, for ImageNet-9; everywhere otherwise."""
    colour = (index % 250, index // 250, 0)
    image = Image.new("RGB", (32, 32), (0, 0, 0) if "bg_challenge" in str(path) else colour)
    image.putpixel((0, 0), colour)
    save(path, image, format="PNG")


@pytest.fixture
def run(tmp_path):
    store = store_of(tmp_path, {"n01440764/1": (Image.new("RGB", (64, 64)), ellipse((64, 64), 0.5))})
    model = classifier(Obedient(), imagenet_lineages(), size=32, crop_fraction=0.8)
    return lambda **benchmarks: audit(model, store, ["background"], benchmarks=benchmarks, restrict=True, resamples=200)


def test_imagenet9_maps_the_top_answer_and_counts_other_classes_as_wrong(run, tmp_path):
    dog, other_dog, bird, outside = 151, 268, 7, 171
    answers = {"original": [dog, other_dog, dog, dog], "mixed_same": [dog, other_dog, dog, outside]}
    for variant, indices in (answers | {"mixed_rand": [other_dog, bird, outside, outside]}).items():
        for number, index in enumerate(indices):
            name = f"n0_{number}" if variant == "original" else f"fg_n0_{number}_bg_n{len(variant)}_9"
            says(tmp_path / "bg_challenge" / variant / "val" / "00_dog" / f"{name}.JPEG", index)
    report = run(**{"ImageNet-9": tmp_path})
    found = report.table.set_index("measure")
    assert found.value[["imagenet9_original", "imagenet9_gap", "imagenet9_gap_original"]].tolist() == [1, 0.5, 0.75]
    same, random = bootstrap_means(np.array([[1, 1], [1, 0], [1, 0], [0, 0]], float), 200)  # paired by object
    assert found.low["imagenet9_gap"] == pytest.approx(summary(same - random)["low"])
    assert len(background_arrows(report).axes) == 3


def test_counteranimal_takes_labels_from_folder_numbers_and_gives_both_averages(run, tmp_path):
    root = tmp_path / "LAION-final"
    answers = {
        "100 black swan/common-water": [100, 100, 100],
        "100 black swan/counter-ground": [100, 5, 5],
        "9 ostrich/common-ground": [5],
        "9 ostrich/counter-water": [5],
    }
    for folder, indices in answers.items():
        for number, index in enumerate(indices):
            says(root / folder / f"{number}.PNG", index)
    (root / "imagenet_names.txt").write_text("ignored")
    (root / "9 ostrich/counter-water/broken.jpg").write_bytes(b"")
    with pytest.warns(UserWarning, match="broken.jpg"):
        found = run(counteranimal=root).table.set_index("measure").value
    assert found["counteranimal_gap"] == 0.75 - 0.25
    assert found["counteranimal_gap_per_class"] == pytest.approx(1 / 2 - 1 / 6)


def test_a_wrong_folder_or_model_is_named(run, tmp_path, store):
    for name, message in {"imagenet9": "not all of ImageNet-9", "counteranimal": "is no CounterAnimal class"}.items():
        with pytest.raises(InputError, match=message):
            run(**{name: tmp_path / "photos"})
    for group in ("common", "counter"):
        says(tmp_path / "animals" / "9 ostrich" / f"{group}-x" / "1.png", 9)
    model = classifier(torch.nn.Identity(), store.classes)
    with pytest.raises(InputError, match="need an ImageNet model"):
        audit(model, store, ["background"], benchmarks={"counteranimal": tmp_path / "animals"})


def test_the_nine_classes_are_the_benchmarks_own(shared):
    published = json.loads((shared / "label-tables" / "in_to_in9.json").read_text())
    groups = imagenet9_groups()
    names = list(dict.fromkeys(groups.values()))
    ours = [names.index(groups[wnid]) if wnid in groups else -1 for wnid in imagenet_lineages()]
    assert ours == [published[str(index)] for index in range(1000)]
