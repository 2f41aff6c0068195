"""A checkpoint holds no code. So it keeps the model's answer to a test picture, which what is loaded must repeat."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbsupport.models.classifier import Classifier
from nbsupport.models.edits import edited_layers, layer_kind, replaced_layers
from nbsupport.models.llb_model import LLB
from nbsupport.plumbing.errors import InputError, some
from nbsupport.plumbing.seeds import seeded

_KEPT_LOGITS = 1000
# As shares of the largest logit. Rounding on another CPU stays far below the first.
_TOLERANCE = 1e-3
_TOLERANCE_AFTER_EDITS = 2e-5


def make_check(model: Classifier) -> dict[str, Any]:
    """Returns the logits, the edited layers and the kinds of the replaced ones, for :func:`check_reloaded`."""
    edited: list[str] = []
    replaced: dict[str, str] = {}
    for prefix, (network, source) in model.built_networks().items():
        layers = edited_layers(network, source)
        edited += [prefix + name for name in layers]
        replaced |= {prefix + name: layer_kind(layers[name]) for name in replaced_layers(network, source)}
    return {"logits": _test_logits(model).tolist(), "edited": edited, "replaced": replaced}


def check_reloaded(model: Classifier, check: Mapping[str, Any], path: Path, users_network: bool) -> None:
    """Refuses a model that is not the one that was saved."""
    layers = dict(model.network.named_modules(remove_duplicate=False))
    wrong_kinds = [name for name, kind in check["replaced"].items() if layer_kind(layers.get(name)) != kind]
    if wrong_kinds:
        raise other_network(path, model.source["name"], f"it had other layers at {_names(wrong_kinds)}")
    saved, logits = np.array(check["logits"]), _test_logits(model)
    tolerance = _TOLERANCE_AFTER_EDITS if check["edited"] and not users_network else _TOLERANCE
    allowed = tolerance * np.abs(np.nan_to_num(saved)).max(initial=0.01)
    if saved.shape != logits.shape or not np.allclose(logits, saved, rtol=0, atol=allowed, equal_nan=True):
        edits = f", and was edited at {_names(check['edited'])}" if check["edited"] and not users_network else ""
        raise other_network(path, model.source["name"], f"it gave other logits{edits}")


def other_network(path: Path, name: str, cause: str) -> InputError:
    return InputError(
        f"{path} was saved from another {name} than the one built for it: {cause}. Its weights are whole. Build the "
        "model as it was trained, and call load_classifier(run.folder, network=that_model)."
    )


def _names(layers: list[str]) -> str:
    return some([name.removesuffix(".") or "its top level" for name in layers])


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
