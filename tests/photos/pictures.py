"""Small photos that all differ, and lists of them."""

import zlib

import numpy as np
from PIL import Image
from scenes import save

SIZE = (60, 40)
ROWS, COLUMNS = np.mgrid[:40, :60]
OVAL = ((ROWS - 18) / 11) ** 2 + ((COLUMNS - 27) / 16) ** 2 < 1


def picture(name):
    colours = np.random.default_rng(zlib.crc32(name.encode())).integers(0, 256, (4, 5, 3), np.uint8)
    return Image.fromarray(colours).resize(SIZE, Image.Resampling.BILINEAR)


def tree(root, names, files=None):
    """Saves a photo under each of the names, which spaces divide, and writes the text of ``files``."""
    for name in names.split():
        save(root / name, picture(name))
    for name, text in (files or {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding="utf-8")
    return root


def labelled(photos):
    """Returns text such as ``a:ant b:bee``, of the stems and classes of photos that are all there."""
    assert all(photos.path(index).is_file() for index in range(len(photos)))
    return " ".join(sorted(f"{photos.path(index).stem}:{photos.class_of(index)}" for index in range(len(photos))))
