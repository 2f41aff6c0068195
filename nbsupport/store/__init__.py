"""The scene store on disk: each photo with its cut-out, its mask and its infilled background.

``scenes.py`` reads a store and ``updates.py`` writes one. Both rest on ``index.py``, ``files.py`` and ``rows.py``.
"""

from nbsupport.store.fornet import import_fornet
from nbsupport.store.scenes import SceneStore

__all__ = ["SceneStore", "import_fornet"]
