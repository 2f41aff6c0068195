"""ForAug's recombination. Read ``settings``, ``plan``, ``planner``, ``render`` and ``dataset``, in that order.

``resample`` and ``compiled_steps`` make the renderer fast, and the ``gpu_`` files do its work on a GPU.
"""

from typing import TYPE_CHECKING

from nbsupport.plumbing import on_first_use

if TYPE_CHECKING:
    from nbsupport.recombine.dataset import RecombinedDataset
    from nbsupport.recombine.plan import Paste, Plan
    from nbsupport.recombine.settings import Recombination, get_studies

__all__ = ["Paste", "Plan", "Recombination", "RecombinedDataset", "get_studies"]

__getattr__ = on_first_use(__file__)
