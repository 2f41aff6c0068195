"""Where a model's weights came from, so that a checkpoint can point to them in place of a copy."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from nbsupport.models.tensor_files import checksum

if TYPE_CHECKING:
    from nbsupport.models.classifier import Classifier


@dataclass(frozen=True)
class Reference:
    """``load_classifier(name, **options)`` gives the weights, perhaps in another layout or under another head."""

    name: str
    checksum: int
    options: dict[str, Any] = field(default_factory=dict)
    own_head: bool = False


def split_name(name: str) -> tuple[str, str]:
    """Returns the prefix ``mae:`` or ``moco:`` of a model's name, or nothing, and the rest of the name."""
    prefix = next((prefix for prefix in ("mae:", "moco:") if name.startswith(prefix)), "")
    return prefix, name.removeprefix(prefix)


def valid_reference(model: "Classifier") -> Reference | None:
    """None if the model has none, or has been changed since."""
    reference = model.reference
    if reference is None or model.edits() or reference.checksum != checksum(model.network.state_dict()):
        return None
    return reference


def hand_on(reference: Reference | None, model: "Classifier", own_head: bool = False) -> "Classifier":
    """Gives a model the reference of the one that it was made from."""
    weights = checksum(model.network.state_dict())
    model.reference = reference and replace(reference, checksum=weights, own_head=own_head or reference.own_head)
    return model
