"""Turns the released ForNet data set and the ImageNet photos that it was made from into a scene store.

ForNet comes as patches, which are pickled differences from the photos, or as the pictures made from those.
"""

import gzip
import io
import os
import pickle
import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage, open_image
from nbsupport.plumbing.checks import Count, checked
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.identity import Identity, identify
from nbsupport.plumbing.loops import ahead
from nbsupport.store.migration import imported_source
from nbsupport.store.rows import NOT_IN_FORNET, QUALITY, Row, Separation, encode_row
from nbsupport.store.scenes import SceneStore
from nbsupport.store.updates import RowMaker, update_store

VERSION = 1  # raised when a correction changes the imported scenes
MAX_BYTES = 256 * 2**20  # of one file, unpacked; a patch at 512 px has 8 MB
_MAX_SIDE = 512
_ORIENTATION = 0x0112
_MATCH = 25  # grey levels, root mean square: WebP's loss is far below it, and another photo far above


def import_fornet(
    fornet: PathLike, photos: Photos, path: PathLike, *, threads: int = 8, part: str | None = None, force: bool = False
) -> SceneStore:
    """Returns the store at ``path``, with ForNet's cut-out and background for each photo.

    ``fornet`` holds the patches, or the patched zips or folders. ``photos`` is ImageNet's train or val split.
    Nothing in ``fornet`` is changed. A rerun continues; a photo that ForNet lacks is a miss until it turns up there.
    A store with over 5% of such misses counts as unfinished.
    ``force`` imports everything again, and keeps the earlier store until the new one is whole.
    """
    root = Path(fornet).expanduser().absolute()
    threads = checked("threads", threads, Count)
    if photos.split not in ("train", "val"):
        raise InputError(f"ForNet has a train and a val split, but the photos' split is {photos.split!r}.")
    names = [_member_name(photos.class_of(index), posixpath.basename(key)) for index, key in enumerate(photos.keys)]
    with ExitStack() as stack:
        members_of_kind = _find_members(root, photos.split, stack)
        files = []  # of each photo: its patch, or its foreground and its background
        for name in names:
            files.append([members[name] for members in members_of_kind.values() if name in members])
        if not any(files):
            raise InputError(f"{root} has none of the photos in {photos.root}, such as {names[0]}. Is that ImageNet?")

        def row(index: int) -> Row | UnreadableImage:
            try:
                return _row(photos, index, files[index], "patches" in members_of_kind)
            except UnreadableImage as error:
                return error

        def rows(todo: list[int]) -> Iterator[Row | UnreadableImage]:
            with ThreadPoolExecutor(threads) as pool:
                yield from ahead(pool, row, todo, 2 * threads)

        def identities(indices: list[int]) -> Iterator[Identity]:
            members = [member for index in indices for member in files[index]]
            checksums = iter(_member_checksums(root, members))
            for index, photo in zip(indices, photos.checksums(indices), strict=True):
                yield identify("import", VERSION, photo=photo, files=[next(checksums) for _ in files[index]])

        settings = {"imported": "ForNet", "max_side": _MAX_SIDE, "quality": QUALITY}
        maker = RowMaker("Importing", settings, identities, rows, partial(imported_source, photos, files))
        return update_store(Path(path).expanduser(), photos, maker, part=part, force=force)


@dataclass(frozen=True, slots=True)
class Member:
    """A file in a zip, or else on disk."""

    archive: zipfile.ZipFile | None
    name: str

    def __str__(self) -> str:
        return f"{self.archive.filename}/{self.name}" if self.archive else self.name

    @property
    def length(self) -> int:
        return self.archive.getinfo(self.name).file_size if self.archive else os.path.getsize(self.name)

    def read(self) -> bytes:
        try:
            with self.archive.open(self.name) if self.archive else open(self.name, "rb") as file:
                unpacked = gzip.GzipFile(fileobj=file) if self.name.endswith(".gz") else file
                content = unpacked.read(MAX_BYTES + 1)
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise UnreadableImage(str(self), str(error)) from error
        if len(content) > MAX_BYTES:
            raise UnreadableImage(str(self), f"it unpacks to more than the limit of {MAX_BYTES:,} bytes")
        return content


Members = dict[str, Member]  # by _member_name


def _member_name(wnid: str, file: str) -> str:
    """Returns ``<wnid>/<stem>``. In Hugging Face's ImageNet a stem ends in the WordNet id, which is dropped."""
    stem, _, _ = file.partition(".")
    return f"{wnid}/{stem.removesuffix(f'_{wnid}')}"


def _find_members(root: Path, split: str, stack: ExitStack) -> dict[str, Members]:
    """Returns ``patches``, or else ``foregrounds`` and ``backgrounds``. Zips stay open until ``stack`` closes."""
    zipped: list[Member] = []
    for archive in [*root.glob(f"{split}.zip"), *sorted(root.glob(f"{split}_[0-9]*.zip"))]:
        zipped += _in_zip(archive, stack)
    if patches := _index(zipped, (".pkl", ".pkl.gz")):
        return {"patches": patches}
    pictures = {}
    for kind, extension in {"foregrounds": ".webp", "backgrounds": ".jpeg"}.items():
        archive = root / f"{kind}_{split}.zip"
        folder = root / split / kind
        if archive.is_file():
            members = _in_zip(archive, stack)
        else:
            members = [Member(None, str(path)) for path in folder.glob("*/*")]
        pictures[kind] = _index(members, (extension,))
        if not pictures[kind]:
            raise InputError(
                f"{root} is not ForNet's {split} split. Expected the patches ({split}.zip, or {split}_0.zip and on), "
                f"or else {archive.name} or {folder}."
            )
    return pictures


def _in_zip(path: Path, stack: ExitStack) -> list[Member]:
    try:
        archive = stack.enter_context(zipfile.ZipFile(path))
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot open {path} ({error}). Is its download complete?") from error
    return [Member(archive, name) for name in archive.namelist()]


def _index(members: list[Member], extensions: tuple[str, ...]) -> Members:
    """Returns the members with one of these extensions, by folder and stem. What comes before those varies."""
    by_name = {}
    for member in members:
        *folders, file = member.name.replace("\\", "/").split("/")
        if folders and not file.startswith(".") and file.lower().endswith(extensions):
            by_name[_member_name(folders[-1], file)] = member
    return by_name


def _member_checksums(root: Path, members: list[Member]) -> list[str]:
    """Returns what tells each file's content: for one in a zip, the CRC and length that the zip lists."""
    on_disk = [member.name for member in members if not member.archive]
    checksum_of = dict(zip(on_disk, file_checksums(root, on_disk), strict=True))
    return [
        f"{member.archive.getinfo(member.name).CRC:08x} {member.length}" if member.archive else checksum_of[member.name]
        for member in members
    ]


class Layers(NamedTuple):
    photo: np.ndarray
    background: np.ndarray
    mask: np.ndarray


def _row(photos: Photos, index: int, files: list[Member], patches: bool) -> Row:
    """Returns a photo's row. ForNet was made without EXIF rotation, so its layers are turned upright afterwards."""
    with open_image(photos.path(index), photos.content(index)) as file:
        orientation = file.getexif().get(_ORIENTATION, 1)
        source = file.convert("RGB")
    layers: Layers | str = NOT_IN_FORNET
    if patches and files:
        layers = _from_patch(source, files[0]) or layers
    elif len(files) == 2:
        layers = _from_pictures(source, *files)
    key = photos.keys[index]
    name = photos.class_of(index)
    if isinstance(layers, str) or not layers.mask.any():
        scale = min(_MAX_SIDE / max(source.size), 1)
        height = max(round(source.height * scale), 1)
        width = max(round(source.width * scale), 1)
        photo = _resized(source, (height, width))
        reason = layers if isinstance(layers, str) else "the mask is empty"
        return encode_row(key, name, _upright(photo, orientation), reason, QUALITY)
    photo, background, mask = (_upright(layer, orientation) for layer in layers)
    return encode_row(key, name, photo, Separation(mask, background), QUALITY)


def _resized(source: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    return np.asarray(source.resize((shape[1], shape[0]), Image.Resampling.BICUBIC))


def _upright(layer: np.ndarray, orientation: int) -> np.ndarray:
    if orientation == 1:
        return layer
    image = Image.fromarray(layer)
    image.getexif()[_ORIENTATION] = orientation
    return np.array(ImageOps.exif_transpose(image))


def _placed(inside: np.ndarray, x: int, y: int, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a mask of this shape, with ``inside`` at column ``x`` and row ``y``."""
    height, width = inside.shape
    return np.pad(inside, [(y, shape[0] - y - height), (x, shape[1] - x - width)])


def _from_pictures(source: Image.Image, front: Member, behind: Member) -> Layers | str:
    """Returns the layers, or the reason for a miss. The cut-out's place is not given, so it is looked for."""
    with open_image(str(behind), io.BytesIO(behind.read())) as file:
        background = np.asarray(file.convert("RGB"))
    with open_image(str(front), io.BytesIO(front.read())) as file:
        cutout = np.asarray(file.convert("RGBA"))  # a fully opaque one decodes as RGB
    photo = _resized(source, background.shape)
    inside = cutout[..., 3] > 127
    if not inside.any():
        return "the mask is empty"
    if inside.shape[0] <= photo.shape[0] and inside.shape[1] <= photo.shape[1]:
        errors = cv2.matchTemplate(_grey(photo), _grey(cutout), cv2.TM_SQDIFF, mask=inside.astype(np.float32))
        least_error, _, (x, y), _ = cv2.minMaxLoc(errors)
        if least_error <= _MATCH**2 * inside.sum():
            return Layers(photo, background, _placed(inside, x, y, photo.shape))
    return "ForNet's cut-out is not a part of this photo"


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture[..., :3], cv2.COLOR_RGB2GRAY).astype(np.float32) - 128


def _from_patch(source: Image.Image, member: Member) -> Layers | None:
    patch = _read_patch(member)
    if any(patch.get(name) is None for name in ("bg_diff", "fg_mask", "fg_off")):
        return None
    try:
        photo = _resized(source, patch["bg_diff"].shape)
        background = (photo + patch["bg_diff"].astype(np.int16)).clip(0, 255).astype(np.uint8)
        inside = patch["fg_mask"].reshape(patch["fg_mask"].shape[:2]) > 0
        x, y = patch["fg_off"]
        return Layers(photo, background, _placed(inside, int(x), int(y), photo.shape))
    except (ValueError, TypeError, AttributeError, IndexError) as error:
        raise UnreadableImage(str(member), f"its arrays do not fit together ({error})") from error


def _read_patch(member: Member) -> dict[str, Any]:
    """Returns the arrays of a patch by name."""
    content = member.read()
    try:
        return dict(_ArraysOnly(io.BytesIO(content)).load())
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise UnreadableImage(str(member), f"it is no ForNet patch: {error}") from error


def _numeric_dtype(code: str, *ignored: Any) -> np.dtype:
    dtype = np.dtype(code, copy=True)
    if dtype.kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds an array of {dtype}, and only numbers are allowed")
    return dtype


class _ArraysOnly(pickle.Unpickler):
    """Knows only how to rebuild NumPy's arrays and scalars, and does that with functions of its own."""

    _ALLOWED: dict[str, Any] = {
        "numpy.ndarray": None,  # only ever passed to _reconstruct
        "numpy.dtype": _numeric_dtype,
        "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0),
        "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(data, dtype).item(),
        "numpy.core.numeric._frombuffer": lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(
            shape, order=order
        ),
        "_codecs.encode": lambda text, encoding: text.encode("latin1"),  # protocol 2's way to hold bytes
    }

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if full_name not in self._ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, and only NumPy's arrays are allowed")
        return self._ALLOWED[full_name]
