"""Turns the released ForNet data set and the ImageNet photos that it was made from into a scene store."""

import io
import posixpath
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageOps

from nbsupport.identity.parts import Identity, identify
from nbsupport.photos.collection import Photos
from nbsupport.photos.reader import UnreadableImage, open_image
from nbsupport.plumbing.checks import Count, checked
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.threads import ahead
from nbsupport.store.fornet_files import Member, find_members, member_checksums, member_name, read_patch
from nbsupport.store.rows import NOT_IN_FORNET, QUALITY, Row, Separation, encode_row
from nbsupport.store.scenes import SceneStore
from nbsupport.store.survey import RowMaker
from nbsupport.store.updates import parse_part, update_store

VERSION = 1  # raised when a correction changes the imported scenes
_MAX_SIDE = 512
_ORIENTATION = 0x0112
_MATCH = 25  # grey levels, root mean square: WebP's loss is far below it, and another photo far above


class Layers(NamedTuple):
    photo: np.ndarray
    background: np.ndarray
    mask: np.ndarray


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
    names = [member_name(photos.class_of(index), posixpath.basename(key)) for index, key in enumerate(photos.keys)]
    with ExitStack() as stack:
        members_of_kind = find_members(root, photos.split, stack)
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
            members = list(chain.from_iterable(files[index] for index in indices))
            checksums = iter(member_checksums(root, members))
            for index, photo in zip(indices, photos.checksums(indices), strict=True):
                yield identify("import", VERSION, photo=photo, files=[next(checksums) for _ in files[index]])

        def format_1_source(index: int) -> str:
            lengths = [photos.size(index)] + [member.length for member in files[index]]
            return " ".join(map(str, lengths))

        settings = {"imported": "ForNet", "max_side": _MAX_SIDE, "quality": QUALITY}
        maker = RowMaker("Importing", settings, identities, format_1_source, rows)
        return update_store(Path(path).expanduser(), photos, maker, part=parse_part(part), force=force)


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


def _from_patch(source: Image.Image, member: Member) -> Layers | None:
    patch = read_patch(member)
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
