"""Saves a classifier with its classes, preprocessing and training photos, and builds it again.

A checkpoint holds no code. So it keeps the model's logits for a test picture, which the loaded model must repeat.
"""

import json
import warnings
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from nbsupport.models.adapters import Adapter
from nbsupport.models.classifier import NO_PHOTOS, Classifier, Preprocessing, built_layers, checksum, edited_layers
from nbsupport.models.llb_model import LLB, build_llb, fill_llb, llb_content
from nbsupport.models.other_libraries import build_network
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.files import PathLike, atomic, check_format, remove_partial
from nbsupport.plumbing.seeds import seeded

VERSION = 2
NAME = "model.safetensors"
TRAINED_ON = "trained_on.safetensors"
ALPHA_RULE = "sign test"  # how held-out photos choose LLB's alpha, as a run records it

_SAVED = {"saved_by": "save_model"}
_KEPT_LOGITS = 1000
# As shares of the largest logit. Rounding on another CPU stays far below the first.
_TOLERANCE = 1e-3
_TOLERANCE_AFTER_EDITS = 2e-5


def save_model(model: Classifier, folder: PathLike) -> Path:
    """Writes the model into ``folder``, for :func:`load_classifier`. It replaces no model but one that it wrote."""
    folder = Path(folder).expanduser()
    path = folder / NAME
    if path.exists() and not (is_checkpoint(path) and read_checkpoint(path)[1]["training"] == _SAVED):
        raise InputError(f"{path} holds another model, which would be lost. Move it, or choose another folder.")
    if (folder / TRAINED_ON).exists():  # it holds both models' photos for a moment, so a stop lets none be scored
        add_trained_on(folder, model.trained_on)
    save_checkpoint(model, path, _SAVED)
    if model.training_is_recorded:
        _write_trained_on(folder, joined(model.trained_on))
    else:
        (folder / TRAINED_ON).unlink(missing_ok=True)
    remove_partial(folder)
    return folder


def describe(model: Classifier) -> dict[str, Any]:
    return {"source": model.source, "classes": model.classes, "preprocessing": asdict(model.preprocessing)}


def save_checkpoint(model: Classifier, path: Path, training: Mapping[str, Any]) -> None:
    tensors, about = llb_content(model, path) if isinstance(model, LLB) else (model.network.state_dict(), {})
    about |= describe(model)
    about["adapter"] = asdict(model.adapter)
    about["untrained_head"] = model.has_untrained_head()
    about["training"] = training
    about["check"] = _make_check(model)
    write_tensors(path, "checkpoint", VERSION, tensors, about)


def is_checkpoint(path: Path) -> bool:
    """Returns whether the file is ours, or is named like ours and too damaged to tell."""
    try:
        with safe_open(path, "pt") as file:
            return "nbsupport" in (file.metadata() or {})
    except (OSError, SafetensorError):
        return path.suffix == ".safetensors"


def read_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    return read_tensors(path, "checkpoint", VERSION)


def load_checkpoint(path: Path, load: Callable[..., Classifier], network: nn.Module | None = None) -> Classifier:
    """Returns the model that was saved. ``load`` fetches the backbone that an LLB checkpoint refers to.

    ``network`` is filled with the weights, in place of one that is built from the checkpoint's description.
    """
    tensors, about = read_checkpoint(path)
    about = _migrated(about)
    source = about["source"]
    is_llb, is_given = source["library"] == "llb", network is not None
    if is_given and isinstance(network, LLB) != is_llb:
        raise InputError(f"{path} holds a {source['name']}, and network is a {type(network).__name__}.")
    try:
        if network is None:
            network = build_llb(tensors, about, path, load) if is_llb else build_network(source, path)
        if not isinstance(network, Classifier):
            network = Classifier(network, Preprocessing(), about["classes"], source)
        model = network.changed(about["classes"], **about["preprocessing"])
        model.adapter = Adapter(**about["adapter"])
        if isinstance(model, LLB):
            fill_llb(model, tensors, about)
        else:
            model.network.load_state_dict(tensors)
        difference = about["check"] and _difference(model, about["check"], is_given)
    except RuntimeError as error:
        difference = f"the weights do not fit ({' '.join(str(error).split())[:400]})"
    if difference:
        raise InputError(
            f"{path} was saved from another {source['name']} than the one built for it: {difference}. Its weights are "
            "whole. Build the model as it was trained, and call load_classifier(run.folder, network=that_model)."
        )
    if about["untrained_head"]:
        model.mark_new_head()
    model.trained_on = read_trained_on(path.parent)
    model.training_is_recorded = (path.parent / TRAINED_ON).exists()
    return model


def _migrated(about: dict[str, Any]) -> dict[str, Any]:
    """Returns an older checkpoint's description in the present form. No other code knows of the older forms."""
    how_chosen = about["training"].get("alpha", []) if "alpha" in about else []
    if "held_out" in how_chosen and ALPHA_RULE not in how_chosen and about["alpha"] < 1:
        warnings.warn(
            f"This LLB model's alpha, {about['alpha']:g}, was chosen by an earlier rule, which took luck on the "
            "held-out photos for a gain. Run 05_llb or train_llb again: it keeps the weights, and chooses alpha anew.",
            stacklevel=2,
        )
    return {"adapter": {}, "untrained_head": False, "check": None} | about


# Is the loaded model the one that was saved?


def _make_check(model: Classifier) -> dict[str, Any]:
    """Returns the test picture's logits, the names of the edited layers, and the kind of layer at each such name."""
    edited: list[str] = []
    kinds: dict[str, str] = {}
    for prefix, (network, source) in model.built_networks().items():
        layers = {(prefix + name).removesuffix("."): layer for name, layer in edited_layers(network, source).items()}
        edited += layers
        if built_layers(network, source):  # a user's own classes may be renamed
            kinds |= {name: _kind(layer) for name, layer in layers.items()}
    return {"logits": _test_logits(model).tolist(), "edited": edited, "replaced": kinds}


def _difference(model: Classifier, check: Mapping[str, Any], is_given: bool) -> str | None:
    """Returns in words how the saved model differed, if it did. A network that the user gives has their edits."""
    layers = dict(model.network.named_modules(remove_duplicate=False))
    if others := [name for name, kind in check["replaced"].items() if _kind(layers.get(name)) != kind]:
        return f"it had other layers at {_listed(others)}"
    lost_edits = [] if is_given else check["edited"]
    saved, logits = np.array(check["logits"]), _test_logits(model)
    allowed = (_TOLERANCE_AFTER_EDITS if lost_edits else _TOLERANCE) * np.abs(np.nan_to_num(saved)).max(initial=0.01)
    if saved.shape == logits.shape and np.allclose(logits, saved, rtol=0, atol=allowed, equal_nan=True):
        return None
    return f"it gave other logits, and was edited at {_listed(lost_edits)}" if lost_edits else "it gave other logits"


def _kind(layer: nn.Module | None) -> str:
    """Returns the name of its class, or nothing for a layer that is absent or does nothing outside training."""
    name = type(layer).__name__
    return "" if layer is None or name.startswith(("Identity", "Dropout", "DropPath")) else name


def _listed(layers: list[str]) -> str:
    return some([name or "its top level" for name in layers])


def _test_logits(model: Classifier) -> np.ndarray:
    """Returns the logits of the test picture, from the CPU in float32, so that no device's shortcuts change them."""
    model = deepcopy(model).cpu().eval()
    if isinstance(model, LLB):
        model.alpha = 0.5  # so that both of its opinions show
    size = model.preprocessing.size
    steps = torch.arange(3 * size * size, dtype=torch.float64)
    waves = torch.sin(7 * steps / size**2) + torch.sin(0.7 * steps / size) + torch.sin(1.3 * steps)
    picture = (0.5 + waves / 6).float().view(1, 3, size, size)
    was_enabled = torch.backends.mkldnn.enabled
    # It would follow set_float32_matmul_precision down to bfloat16.
    torch.backends.mkldnn.enabled = False  # type: ignore[assignment]
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False), seeded("test picture"):
            return model(picture).flatten()[:_KEPT_LOGITS].double().numpy()
    finally:
        torch.backends.mkldnn.enabled = was_enabled


# The photos that a model was trained on, as sorted 64-bit checksums beside its checkpoint


def as_numbers(checksums: Iterable[str]) -> np.ndarray:
    """Returns one int64 for each checksum of 16 hex digits, and 0 for an unknown one."""
    content = bytes.fromhex("".join(digits or "0" * 16 for digits in checksums))
    return np.frombuffer(content, "<i8").astype(np.int64)


def joined(*photos: np.ndarray) -> np.ndarray:
    """Returns the known photos that are in any of these."""
    return np.setdiff1d(np.concatenate(photos), [0])


def read_trained_on(folder: Path) -> np.ndarray:
    if not (folder / TRAINED_ON).exists():
        return NO_PHOTOS
    tensors, _ = read_tensors(folder / TRAINED_ON, "trained_photos", 1)
    return tensors["checksums"].numpy()


def add_trained_on(folder: Path, photos: np.ndarray) -> None:
    """Adds to what the run has recorded: a photo that is saved again may give the same scene from other bytes."""
    earlier = read_trained_on(folder)
    now = joined(earlier, photos)
    if len(now) > len(earlier) or not (folder / TRAINED_ON).exists():
        _write_trained_on(folder, now)


def _write_trained_on(folder: Path, photos: np.ndarray) -> None:
    write_tensors(folder / TRAINED_ON, "trained_photos", 1, {"checksums": torch.from_numpy(photos)}, {})


# Tensors and a JSON description in one safetensors file: atomic, checksummed, and free of pickled code


class DamagedFile(InputError):
    """A file of tensors is not as it was written."""


def write_tensors(path: Path, kind: str, version: int, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    # Copies, because safetensors refuses tensors that share memory or are laid out channels-last.
    copies = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    document = {**about, "format": f"nbsupport.{kind}", "version": version, "checksum": checksum(copies)}
    with atomic(path) as temporary:
        temporary.write_bytes(save(copies, metadata={"nbsupport": json.dumps(document)}))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            document = json.loads((file.metadata() or {}).get("nbsupport", "null"))
            check_format(document, kind, version, path)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, SafetensorError) as error:
        raise DamagedFile(f"{path} is damaged, or is not an nbsupport {kind.replace('_', ' ')} ({error}).") from error
    if checksum(tensors) != document["checksum"]:
        raise DamagedFile(f"{path} is damaged: its checksum does not match. Restore it from a copy.")
    return tensors, document
