"""ForAug and LLB: the package behind the notebooks.

What the manual shows is public. These names load on first use, so that importing the package does not import PyTorch.
"""

from typing import TYPE_CHECKING

from nbsupport.plumbing import on_first_use
from nbsupport.plumbing.errors import InputError

if TYPE_CHECKING:
    from nbsupport.measure import audit
    from nbsupport.models import LLB, load_classifier
    from nbsupport.photos import open_photos
    from nbsupport.recombine import Recombination, RecombinedDataset
    from nbsupport.segment import build_store
    from nbsupport.store import SceneStore

__all__ = [
    "LLB",
    "InputError",
    "Recombination",
    "RecombinedDataset",
    "SceneStore",
    "audit",
    "build_store",
    "load_classifier",
    "open_photos",
]

__getattr__ = on_first_use(__file__)
