"""Runs the offline stage over a set of photos, into a store.

:class:`Stage` says what each row is made from, and makes it: ``read``, ``find``, ``finish``. ``store/updates.py``
decides which rows are needed, and writes them.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nbsupport.models import checkpoints
from nbsupport.models.weight_files import split_name
from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.collection import Photos
from nbsupport.photos.folders import files_under
from nbsupport.photos.masks import open_masks
from nbsupport.photos.reader import UnreadableImage, capped
from nbsupport.plumbing.checks import Count, checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike, digest
from nbsupport.plumbing.identity import Describer, Identity, identify
from nbsupport.plumbing.loops import ahead
from nbsupport.plumbing.ranks import launch
from nbsupport.plumbing.reuse import say
from nbsupport.plumbing.user_code import function_name
from nbsupport.segment.candidates import Candidate
from nbsupport.segment.careful import WEIGHTS
from nbsupport.segment.infills import infill_weights
from nbsupport.segment.prompts import Lineages, class_prompts
from nbsupport.segment.separator import Eraser, Finder, MaskFinder, Trace, find_mask
from nbsupport.segment.settings import FUNCTION, Segmentation, default_settings, resolve
from nbsupport.store.files import MANIFEST, read_manifest
from nbsupport.store.migration import segmented_source
from nbsupport.store.rows import NO_OBJECT, Row, encode_row
from nbsupport.store.scenes import SceneStore
from nbsupport.store.updates import RowMaker, update_store

VERSION = 1  # raised when a correction changes the scenes that are made


def build_store(
    photos: Photos,
    path: PathLike,
    *,
    preset: str = "fast",
    masks: PathLike | MaskFinder | None = None,
    prompts: Lineages | None = None,
    object: str | None = None,
    no_object: Sequence[str] = (),
    device: str = "auto",
    processes: int = 1,
    part: str | None = None,
    batch_size: int = 4,
    force: bool = False,
    **changes: Any,
) -> SceneStore:
    """Cuts the object out of every photo, fills the hole, and returns the store at ``path``.

    ``masks`` takes the detector's place: a folder of your own masks, a COCO file, or a function
    ``find(photo, class_name)`` that returns bool [H, W] or None. ``prompts`` gives the ancestors of classes that
    WordNet does not know, and ``object``, such as ``"bird"``, says what to cut out for every class. Any other keyword
    changes one setting of ``preset``, such as ``infill="telea"``; ``infill`` also takes a function
    ``paint(photo, hole)`` that returns the background. Pictures are uint8 [H, W, 3]. ``no_object`` names the classes
    whose photos show no object, such as ``empty``.

    A rerun does only the photos that are new, changed or were unreadable, and all of them after an edit to one of
    those functions. One with other settings is refused.
    ``force`` builds everything anew, with any settings, and keeps the earlier store until the new one is whole.
    ``processes`` share the work, one per GPU. Jobs that each take a ``part``, such as ``"3/8"``, fill one store.
    """
    settings = resolve(preset, changes, own_masks=masks is not None)
    stage = Stage(photos, settings, device, masks, prompts, object, no_object)
    maker = stage.row_maker(checked("batch_size", batch_size, Count))
    processes = checked("processes", processes, Count)

    def spread(work: Callable[[], None], folder: Path) -> None:
        if processes == 1:
            work()
        else:
            launch(work, stage.device, folder, processes)

    return update_store(Path(path).expanduser(), photos, maker, part=part, force=force, spread=spread)


def trace_photos(
    photos: Photos,
    indices: Iterable[int],
    *,
    preset: str = "fast",
    masks: PathLike | MaskFinder | None = None,
    prompts: Lineages | None = None,
    object: str | None = None,
    no_object: Sequence[str] = (),
    device: str = "auto",
    **changes: Any,
) -> Iterator[Trace]:
    """Yields every intermediate result of :func:`build_store` for the readable ones of some photos, and stores none."""
    settings = resolve(preset, changes, own_masks=masks is not None)
    stage = Stage(photos, settings, device, masks, prompts, object, no_object)
    for trace in stage.find(map(stage.read, indices), batch_size=1):
        if isinstance(trace, Trace):
            stage.eraser(trace)
            yield trace


def preset_to_go_on_with(preset: str, stores: PathLike, changes: Mapping[str, Any]) -> str:
    """Returns ``preset``; or for ``careful``, with a notice, ``fast`` if that made a store in the folder ``stores``."""
    if preset != "careful":
        return preset

    def is_made_by(name: str, stored: Mapping[str, Any]) -> bool:
        settings = resolve(name, changes)
        telling = ("detector", "detector_size", "threshold", "boxes", "segmenter", "tidy_names")
        return all(stored.get(setting) == getattr(settings, setting) for setting in telling)

    for path in sorted(Path(stores).glob(f"*/{MANIFEST}")):
        manifest = read_manifest(path.parent)
        stored = default_settings() | manifest["settings"]
        is_a_split = manifest["split"] == path.parent.name  # and no variant of one
        if is_a_split and is_made_by("fast", stored) and not is_made_by(preset, stored):
            print(
                f"{path.parent} was made with the preset fast, so this folder goes on with it. For the better masks of "
                "careful, set force or take another output_dir. Either means training again."
            )
            return "fast"
    return preset


class Stage:
    """The steps of a photo. Its mask comes from the user's files, from their function, or else from the networks."""

    def __init__(
        self,
        photos: Photos,
        settings: Segmentation,
        device: str,
        masks: PathLike | MaskFinder | None = None,
        prompts: Lineages | None = None,
        object: str | None = None,
        no_object: Sequence[str] = (),
    ) -> None:
        if object is not None and masks is not None:
            raise InputError("Give either object, which the detector is to find, or your own masks, not both.")
        if not (masks is None or callable(masks) or isinstance(masks, str | os.PathLike)):
            raise InputError(
                f"masks is a {type(masks).__name__}, but should be a folder, or a function that finds one."
            )
        self.no_object = [no_object] if isinstance(no_object, str) else list(map(str, no_object))
        for name in self.no_object:
            if name not in photos.classes:
                raise unknown_name("class in no_object", name, photos.classes)
        self.photos = photos
        self.settings = settings
        self.device = pick_device(device)
        self.detecting = masks is None
        self.mask_finder = masks if callable(masks) else None
        self.masks_path = str(Path(masks).expanduser().absolute()) if isinstance(masks, str | os.PathLike) else None
        self.given_masks = open_masks(photos, Path(self.masks_path), settings.mask_value) if self.masks_path else None
        self.prompts = class_prompts(
            photos.classes, settings.prompt, settings.candidates, prompts, object, settings.tidy_names
        )

    def row_maker(self, batch_size: int) -> RowMaker:
        recorded = self.settings.in_effect(own_masks=not self.detecting)
        if self.mask_finder is not None:
            recorded["own_masks"] = FUNCTION
        if self.detecting:
            recorded["prompts"] = dict(zip(self.photos.classes, self.prompts, strict=True))
        finding = [self.settings.detector_weights, self.settings.segmenter_weights] if self.detecting else []
        # The user's functions are described now and never again, since running may change what they hold.
        shared_parts = {
            "finder": function_checksum("mask finder", self.mask_finder),
            "infill": function_checksum("infill", self.settings.infill),
            "weights": local_checksums([*finding, *infill_weights(self.settings)]),
            "weighing": digest(WEIGHTS) if self.detecting and self.settings.boxes == "weighed" else None,
        }
        return RowMaker(
            description="Segmenting",
            settings=recorded,
            identities=partial(self.identities, shared_parts),
            rows=partial(self.rows, batch_size=batch_size),
            old_source=partial(segmented_source, self.photos, self.given_masks),
            defaults=default_settings(),
            masks=self.masks_path,
        )

    def identities(self, shared_parts: dict[str, Any], indices: list[int]) -> Iterator[Identity]:
        """Yields what each photo's pixels are made from. Its key never counts, and its class only if it is used."""
        mask_checksums = self.given_masks.checksums(indices) if self.given_masks else {}
        for index, photo_checksum in zip(indices, self.photos.checksums(indices), strict=True):
            class_name = self.photos.class_of(index)
            prompts = self.prompts[self.photos.labels[index]] if self.detecting else None
            is_chosen = prompts is not None and len(prompts) > 1 and len(self.settings.judges) > 0
            is_judged = is_chosen or self.settings.check_backgrounds
            yield identify(
                "segment",
                VERSION,
                photo=photo_checksum,
                mask=mask_checksums.get(index),
                prompts=prompts,
                no_object=True if class_name in self.no_object else None,
                judged_as=class_name if is_judged else None,
                judges=self.judge_checksums if is_judged else None,
                found_as=None if self.mask_finder is None else class_name,
                **shared_parts,
            )

    @cached_property
    def judge_checksums(self) -> list[str] | None:
        return local_checksums(self.settings.judges)

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.settings, self.prompts, self.device)

    @cached_property
    def eraser(self) -> Eraser:
        choosing = self.detecting and any(len(prompts) > 1 for prompts in self.prompts)
        return Eraser(self.settings, self.photos.classes, choosing, self.device)

    def rows(self, todo: list[int], batch_size: int) -> Iterator[Row | UnreadableImage]:
        """Yields a row for each photo. Threads read and finish photos while the networks work on others."""
        with ThreadPoolExecutor(4) as pool:
            read_traces = ahead(pool, self.read, todo, 2 * batch_size)
            traces = self.find(read_traces, batch_size if self.detecting else 1)
            if self.eraser.needs_one_thread or self.mask_finder is not None:
                # An error in a function of the user's then loses no earlier row.
                yield from (self.finish(trace) for trace in traces)
            else:
                yield from ahead(pool, self.finish, traces, batch_size)

    def read(self, index: int) -> Trace | UnreadableImage:
        """Returns the photo at the store's size, with the mask from its file if masks are given so."""
        try:
            full_photo, label = self.photos[index]
            photo = capped(full_photo, self.settings.max_side)
            trace = Trace(self.photos.keys[index], label, np.asarray(photo))
            if self.photos.class_of(index) in self.no_object:
                trace.miss = NO_OBJECT
                return trace
            full_mask = self.given_masks.read(index, full_photo.size) if self.given_masks else None
            if full_mask is not None:
                cover = Image.fromarray(full_mask).convert("L").resize(photo.size, Image.Resampling.BOX)
                _give_mask(trace, np.asarray(cover) > 127)
            elif self.given_masks:
                trace.miss = self.given_masks.missing
        except UnreadableImage as error:
            return error
        return trace

    def find(self, traces: Iterator[Trace | UnreadableImage], batch_size: int) -> Iterator[Trace | UnreadableImage]:
        """Yields the same traces, with their candidate masks."""
        while batch := list(islice(traces, batch_size)):
            searched = [trace for trace in batch if isinstance(trace, Trace) and trace.miss != NO_OBJECT]
            if self.mask_finder is not None:
                for trace in searched:
                    name = self.photos.classes[trace.label]
                    _give_mask(
                        trace, find_mask(self.mask_finder, trace.key, trace.photo, name, self.settings.mask_value)
                    )
            elif self.detecting and searched:
                self.finder(searched)
            yield from batch

    def finish(self, trace: Trace | UnreadableImage) -> Row | UnreadableImage:
        """Paints the hole, and returns the photo's row."""
        if isinstance(trace, UnreadableImage):
            return trace
        self.eraser(trace)
        outcome = trace.separation or str(trace.miss)
        return encode_row(trace.key, self.photos.classes[trace.label], trace.photo, outcome, self.settings.quality)


def _give_mask(trace: Trace, mask: np.ndarray) -> None:
    trace.candidates = [Candidate(mask)] if mask.any() else []


def function_checksum(role: str, function: Any) -> str | None:
    """Returns a hash of a function's code and of the values that it reads, as they are now; None for no function.

    If a value cannot be compared, that is said, and the hash equals no other.
    """
    if not callable(function):
        return None
    describer = Describer()
    checksum = digest(describer.describe(function))
    if describer.unknown:
        say(
            f"The {role} {function_name(function)} depends on {describer.unknown[0]}, which cannot be compared, "
            "so its scenes are never reused or resumed."
        )
    return checksum


def local_checksums(names: Iterable[str]) -> list[str] | None:
    """Returns a checksum for each of these weights that is a file or a folder here, or None if none is."""
    paths = [Path(split_name(name)[1]).expanduser() for name in names if name]
    return [_checksum(path) for path in paths if path.exists()] or None


def _checksum(path: Path) -> str:
    if (path / checkpoints.NAME).is_file() and not (path / "config.json").is_file():
        path /= checkpoints.NAME  # a run's other files, such as its scores, are no part of the model
    if path.is_dir():
        names = files_under(path)
        return digest([names, file_checksums(path, names)])
    (checksum,) = file_checksums(path.parent, [path.name])
    return checksum
