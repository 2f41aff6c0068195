"""A model as a folder that ``timm.create_model("local-dir:<folder>", pretrained=True)`` loads."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.torch import save

from nbsupport.export.agreement import check_agreement
from nbsupport.models import load_classifier
from nbsupport.models.classifier import Classifier
from nbsupport.models.timm_models import without_files
from nbsupport.plumbing.errors import InputError

FILES = ("config.json", "model.safetensors")


def write_timm_folder(model: Classifier, folder: Path) -> float:
    """Writes the files, loads them again, and returns the largest difference of logits."""
    model.check_trained()
    is_timms = model.source["library"] == "timm" and not model.source["name"].startswith("small_")
    if not is_timms or "norm_eps" in model.source["arguments"]:
        raise InputError(f"timm cannot build this {model.source['name']} by itself. Export it with --format onnx.")
    if model.network.num_classes != len(model.classes):
        raise InputError(
            f"{model.source['name']} has one output for two classes, so in timm its likeliest class would always be "
            "the first. Export it with --format onnx, which gives two."
        )
    (folder / "config.json").write_text(json.dumps(_config(model), indent=1) + "\n", encoding="utf-8")
    weights = {name: tensor.contiguous().clone() for name, tensor in model.network.state_dict().items()}
    (folder / "model.safetensors").write_bytes(save(weights))
    loaded = load_classifier(folder)

    def logits(photo: Image.Image) -> np.ndarray:
        return loaded(loaded.preprocessing(photo)[None] / 255).numpy()

    return check_agreement(model, logits, tolerance=1e-4)


def _config(model: Classifier) -> dict[str, Any]:
    preprocessing = model.preprocessing
    arguments = without_files(model.source["arguments"])
    channels = arguments.get("in_chans", 3)
    published: Any = model.network.pretrained_cfg
    crop_fraction = preprocessing.crop_fraction
    if int(preprocessing.size / crop_fraction) < preprocessing.resize:  # timm allows for no rounding error
        crop_fraction -= 1e-9
    return {
        "architecture": model.source["name"],
        "num_classes": arguments.pop("num_classes"),
        "label_names": model.classes,
        "model_args": arguments,
        "pretrained_cfg": {
            "input_size": [channels, preprocessing.size, preprocessing.size],
            "crop_pct": crop_fraction,
            "crop_mode": "squash" if preprocessing.squash else "center",
            "interpolation": preprocessing.interpolation,
            "mean": preprocessing.mean[:channels],
            "std": preprocessing.std[:channels],
            **{name: published.get(name) for name in ("fixed_input_size", "first_conv", "classifier")},
        },
    }
