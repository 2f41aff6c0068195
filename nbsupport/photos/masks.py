"""Finds each photo's own mask: in a folder of images, or in COCO's JSON."""

import posixpath
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from nbsupport.photos.checksums import file_checksums, misread_mask
from nbsupport.photos.collection import Photos
from nbsupport.photos.folders import files_under, is_archive, split_folders, unpacked
from nbsupport.photos.mask_pixels import check_mask_size, looks_inverted, looks_like_a_mask, read_mask
from nbsupport.photos.names import class_name, composed, plain, split_in
from nbsupport.photos.paths import Matcher, ending_of, in_plain_folders, masks_among, owner_of, stem_of, without_ending
from nbsupport.photos.reader import UnreadableImage, is_photo
from nbsupport.photos.tables import CocoImage, coco_images, is_coco, read_json
from nbsupport.plumbing.errors import InputError, NotCovered, some
from nbsupport.plumbing.files import digest

_SAMPLES = 20
_BLACK_OR_WHITE = (
    "If the objects are black on white, invert the files, or give mask_value=0: in a notebook or with -p, that is "
    "segmentation '{mask_value: 0}'. If they are white, give mask_value=255, or whichever value they have."
)


def open_masks(photos: Photos, path: Path, value: int | None) -> "MaskFiles | CocoMasks":
    """Returns the masks in a folder or an archive, or in a COCO file. ``value`` is the object's, or its category."""
    if is_archive(path):
        path = unpacked(path)
    if path.is_file():
        return CocoMasks(photos, path.parent, [path.name], value)
    try:
        return MaskFiles(photos, path, value)
    except NotCovered:
        names = [name for name in files_under(path) if name.lower().endswith(".json")]
        if not names:
            raise
    return CocoMasks(photos, path, names, value)


class MaskFiles:
    """Masks that are images. Photos go by their index."""

    missing = "it has no mask file"

    def __init__(self, photos: Photos, folder: Path, value: int | None) -> None:
        self.folder = folder
        self.value = value
        self.files = find_masks(photos, folder)
        if not value:
            self._refuse_if_inverted()

    def _refuse_if_inverted(self) -> None:
        """Looks at a few masks, since one object may well fill most of its photo's border."""
        files = [file for each in self.files for file in each]
        inverted = {}
        for file in files[:: len(files) // _SAMPLES + 1]:
            with suppress(UnreadableImage):
                if (mask := read_mask(file, None, self.value)).any() and not mask.all():
                    inverted[file] = looks_inverted(mask, border_share=0.5)
        if 2 * sum(inverted.values()) > len(inverted):
            raise InputError(
                f"The masks in {self.folder} seem inverted: they cover the border of their photos, as "
                f"{max(inverted, key=inverted.__getitem__).name} does. {_BLACK_OR_WHITE}"
            )

    def read(self, index: int, size: tuple[int, int]) -> np.ndarray | None:
        """Returns bool [H, W], or None if the photo has no mask."""
        masks = [read_mask(file, size, self.value) for file in self.files[index]]
        for file, mask in zip(self.files[index], masks, strict=True):
            if self.value is None and looks_inverted(mask, border_share=0.9):
                raise UnreadableImage(file, f"it covers the photo's border, and seems inverted. {_BLACK_OR_WHITE}")
        return np.any(masks, axis=0) if masks else None

    def checksums(self, indices: list[int]) -> dict[int, str]:
        """Returns a checksum for each of these photos that has a mask."""
        names = [str(file) for index in indices for file in self.files[index]]
        checksum_of = dict(zip(names, file_checksums(self.folder, names, misread_mask(self.value)), strict=True))
        parts = {index: [checksum_of[str(file)] for file in self.files[index]] for index in indices}
        return {index: each[0] if len(each) == 1 else digest(each) for index, each in parts.items() if each}

    def format_1_source(self, index: int) -> str:
        """Returns what a row of format 1 recorded of a mask that it read rightly: the CRC."""
        source = ""
        for path in self.files[index]:
            with path.open("rb") as file:
                source += f" {zlib.crc32(file.read()):08x}"
                if misread_mask(self.value).test(file):
                    source += " corrected"
        return source


def find_masks(photos: Photos, folder: Path) -> list[list[Path]]:
    """Returns each photo's mask files. They lie under the photo's key, or else wherever their paths end like it.

    If ``folder`` has splits, the masks are in the one that the photos came from.
    """
    if not folder.is_dir():
        raise InputError(f"The masks' folder {folder} does not exist.")
    if split_in(photos.root.name) and (folder / photos.root.name) in split_folders(folder).values():
        folder /= photos.root.name
    images = [name for name in files_under(folder) if is_photo(name)]
    if photos.root.resolve().is_relative_to(folder.resolve()):  # the photos themselves are among the images
        cutouts = [name for name in images[:1] if name.lower().endswith(".png") and looks_like_a_mask(folder / name)]
        images = sorted(masks_among(folder, images)) or (images if cutouts else [])
    found = _by_keys(photos, images)
    if not found:
        paths = {image: owner.name if (owner := owner_of(image)) else stem_of(image) for image in images}
        found = _by_tails(photos, {image: in_plain_folders(path, photos.classes) for image, path in paths.items()})
    if not found and len(set(map(ending_of, images))) == 1:  # any word that all names end in, such as _lesion
        found = _by_tails(photos, {image: without_ending(image) for image in images})
    if not found:
        example = folder / f"{stem_of(photos.file_name(0))}.png"
        raise NotCovered(f"{folder} holds no mask for any of the photos. Expected, for example, {example}.")
    return [[folder / name for name in _chosen(photos, index, found.get(index, []))] for index in range(len(photos))]


def _by_keys(photos: Photos, images: list[str]) -> dict[int, list[str]]:
    """Returns the images that have a photo's folder and name, with or without its extension and a word like mask."""
    names = [composed(photos.file_name(index)) for index in range(len(photos))]
    namesakes = Counter(map(stem_of, names))
    named_after = defaultdict(list)
    for image in images:
        stem = composed(stem_of(image))
        owner = None if stem in namesakes else owner_of(image)
        named_after[owner.name if owner else stem].append(image)
    found = {}
    for index, name in enumerate(names):
        stem = stem_of(name)
        if named_after.get(stem) and namesakes[stem] > 1:
            shared = named_after[stem][0]
            raise InputError(f"{shared} could be the mask of several photos named {stem}.*. Name one's {name}.png.")
        if candidates := [image for each in {name, stem} for image in named_after.get(each, [])]:
            found[index] = sorted(candidates)
    return found


def _by_tails(photos: Photos, named: dict[str, str]) -> dict[int, list[str]]:
    """Returns the masks of each photo. ``named`` has the path that each mask gives for its photo."""
    index_of = {str(photos.path(index)): index for index in range(len(photos))}
    # Photos that are held out, or not in this subset, have a claim to their masks too.
    on_disk = [name for name in files_under(photos.root) if is_photo(name)]
    rivals = [str(photos.root / name) for name in {*on_disk} - masks_among(photos.root, on_disk)]
    matcher = Matcher(sorted({*index_of, *rivals}), photos.classes)
    claims = defaultdict(list)
    for mask, path in named.items():
        owners, length = matcher.nearest(path)
        for owner in index_of.keys() & owners:
            claims[index_of[owner]].append((length, mask, owners))
    found = defaultdict(list)
    for index, its_claims in claims.items():
        longest = max(length for length, _, _ in its_claims)
        for length, mask, owners in its_claims:
            if length == longest and len(owners) > 1:
                raise InputError(f"The mask of {named[mask]} fits several photos: {some(owners)}. Add their folders.")
            if length == longest:
                found[index].append(mask)
    return found


def _chosen(photos: Photos, index: int, candidates: list[str]) -> list[str]:
    """Returns a PNG with just the photo's name, or else the files with one added word, or else the only other."""
    stem = posixpath.basename(composed(stem_of(photos.file_name(index))))
    owners = {name: owner_of(name) for name in candidates if posixpath.basename(composed(stem_of(name))) != stem}
    worded = {name: owner for name, owner in owners.items() if owner}
    pngs = [name for name in candidates if name not in worded and name.lower().endswith(".png")]
    if not pngs and len(set(worded.values())) == 1 and len({stem_of(name) for name in worded}) > 1:
        return list(worded)  # one for each object
    return [_the_one(photos, index, pngs or worded or candidates)] if candidates else []


def _the_one(photos: Photos, index: int, candidates: Iterable[str]) -> str:
    first, *others = candidates
    if others:
        raise InputError(f"Both {first} and {others[0]} could be the mask of {photos.keys[index]}. Keep one.")
    return first


class CocoMasks:
    """Masks that are outlines: those of a photo's class if that is a category, and else all that the photo has."""

    missing = "it has no outline"

    def __init__(self, photos: Photos, folder: Path, names: list[str], category_id: int | None) -> None:
        # The split of the photos' folder, which is train for those that were held out.
        split = photos.split and (split_in(photos.root.name) or split_in(photos.root.parent.name))
        images: dict[str, CocoImage] = {}
        for name in [name for name in names if split and split_in(name) == split] or names:
            if is_coco(content := read_json(folder / name)):
                for image in coco_images(folder / name, content):
                    listed = images.setdefault(posixpath.join(posixpath.dirname(name), image.name), image)
                    if listed is not image:
                        listed.annotations += image.annotations
        matches = _by_tails(photos, {name: name for name in images})
        self.images = {index: images[_the_one(photos, index, found)] for index, found in matches.items()}
        categories = {plain(each.category) for image in images.values() for each in image.annotations}
        self.outlines: dict[int, list[Any]] = {}
        for index, image in self.images.items():
            own = categories & {plain(photos.class_of(index)), plain(class_name(photos.class_of(index)))}
            if category_id is not None:
                chosen = [each for each in image.annotations if each.category_id == category_id]
            else:
                chosen = [each for each in image.annotations if not own or plain(each.category) in own]
            if outlines := [each.outline for each in chosen if each.outline]:
                self.outlines[index] = outlines
        if not self.outlines:
            raise NotCovered(
                f"{folder / some(names)} has no mask for any of the photos, such as {photos.keys[0]}. Expected mask "
                "images, or COCO's JSON with segmentations: boxes alone are no masks."
            )

    def read(self, index: int, size: tuple[int, int]) -> np.ndarray | None:
        return _draw(self.images[index], self.outlines[index], size) if index in self.outlines else None

    def checksums(self, indices: list[int]) -> dict[int, str]:
        outlined = self.outlines.keys() & indices
        return {index: digest([self.images[index].size, self.outlines[index]]) for index in outlined}

    def format_1_source(self, index: int) -> str:
        return " outlines"


def _draw(image: CocoImage, outlines: list[Any], size: tuple[int, int]) -> np.ndarray:
    """Returns all that the outlines cover, as bool [H, W], for a photo whose upright (width, height) is ``size``."""
    check_mask_size(image.file, image.size or size, size)
    width, height = size
    mask = np.zeros((height, width), bool)
    try:
        for outline in outlines:
            for part in _run_lengths(image.file, outline, size):
                mask |= rle.decode(part).astype(bool)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise UnreadableImage(image.file, f"a segmentation of {image.name} is damaged ({error})") from error
    return mask


def _run_lengths(file: Path, outline: Any, size: tuple[int, int]) -> list[dict[str, Any]]:
    width, height = size
    if isinstance(outline, dict):
        check_mask_size(file, tuple(outline["size"][::-1]), size)
        if isinstance(outline["counts"], str):
            return [outline]
        if sum(outline["counts"]) != width * height:
            raise ValueError("its run lengths do not add up to the photo")
        return [rle.frPyObjects(outline, height, width)]
    polygons = [np.ravel(points).astype(float) for points in (outline if isinstance(outline[0], list) else [outline])]
    if not all((np.abs(points) < 10 * max(size)).all() for points in polygons):
        raise ValueError("a corner lies far outside the photo")
    with_area = [points.tolist() for points in polygons if len(points) >= 6]  # four numbers would be read as a box
    return rle.frPyObjects(with_area, height, width) if with_area else []
