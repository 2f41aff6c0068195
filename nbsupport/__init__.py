"""ForAug and LLB: the package behind the notebooks.

The names in ``__all__``, here and in each folder's ``__init__``, are public. They load on first use, so that
importing the package does not import PyTorch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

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

_FOLDERS = {
    "LLB": "models",
    "Recombination": "recombine",
    "RecombinedDataset": "recombine",
    "SceneStore": "store",
    "audit": "measure",
    "build_store": "segment",
    "load_classifier": "models",
    "open_photos": "photos",
}


def __getattr__(name: str) -> Any:
    if name not in _FOLDERS:
        raise AttributeError(f"module 'nbsupport' has no attribute {name!r}")
    return getattr(import_module(f"nbsupport.{_FOLDERS[name]}"), name)
