"""Where a model's weights came from, so that a checkpoint can point to them in place of a copy."""

from dataclasses import dataclass, field
from typing import Any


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
