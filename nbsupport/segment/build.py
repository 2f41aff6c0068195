"""Runs the offline stage over a set of photos, into a store."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nbsupport.identity.parts import Identity, identify
from nbsupport.photos.collection import Photos
from nbsupport.photos.corrections import MISREAD_PHOTO
from nbsupport.photos.masks import CocoMasks, MaskFiles, open_masks
from nbsupport.photos.reader import UnreadableImage, capped
from nbsupport.plumbing.checks import Count, checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError, unknown_name
from nbsupport.plumbing.files import PathLike, digest
from nbsupport.plumbing.launch import launch
from nbsupport.plumbing.threads import ahead
from nbsupport.segment.candidates import Candidate
from nbsupport.segment.functions import MaskFinder, find_mask, function_checksum
from nbsupport.segment.local_weights import infill_weights, local_checksums
from nbsupport.segment.prompts import Lineages, class_prompts
from nbsupport.segment.separator import Eraser, Finder, Trace, WeighingFinder, threads_may_erase
from nbsupport.segment.settings import FUNCTION, default_settings, resolve
from nbsupport.segment.weighing import WEIGHTS
from nbsupport.store.rows import NO_OBJECT, Row, encode_row
from nbsupport.store.scenes import SceneStore
from nbsupport.store.survey import RowMaker
from nbsupport.store.updates import parse_part, update_store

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
    stage = _Stage(photos, preset, masks, prompts, object, no_object, device, changes)
    maker = stage.row_maker(checked("batch_size", batch_size, Count))
    processes = checked("processes", processes, Count)

    def spread(work: Callable[[], None], folder: Path) -> None:
        if processes == 1:
            work()
        else:
            launch(work, stage.device, folder, processes)

    return update_store(Path(path).expanduser(), photos, maker, part=parse_part(part), force=force, spread=spread)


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
    stage = _Stage(photos, preset, masks, prompts, object, no_object, device, changes)
    for trace in stage.find(map(stage.read, indices), batch_size=1):
        if isinstance(trace, Trace):
            stage.eraser(trace)
            yield trace


class _Stage:
    """The three steps of a photo: ``read``, ``find`` and ``finish``.

    Masks come from the user's ``given_masks``, from their ``mask_finder``, or else from the detector and the segmenter.
    """

    def __init__(
        self,
        photos: Photos,
        preset: str,
        masks: PathLike | MaskFinder | None,
        prompts: Lineages | None,
        object: str | None,
        no_object: Sequence[str],
        device: str,
        changes: dict[str, Any],
    ) -> None:
        if object is not None and masks is not None:
            raise InputError("Give either object, which the detector is to find, or your own masks, not both.")
        self.no_object = [no_object] if isinstance(no_object, str) else list(map(str, no_object))
        for name in self.no_object:
            if name not in photos.classes:
                raise unknown_name("class in no_object", name, photos.classes)
        self.photos = photos
        self.settings = resolve(preset, changes, own_masks=masks is not None)
        self.device = pick_device(device)
        self.detecting = masks is None
        self.mask_finder = masks if callable(masks) else None
        self.given_masks: MaskFiles | CocoMasks | None = None
        self.masks_path: str | None = None
        if isinstance(masks, str | os.PathLike):
            self.masks_path = str(Path(masks).expanduser().absolute())
            self.given_masks = open_masks(photos, Path(self.masks_path), self.settings.mask_value)
        elif masks is not None and not callable(masks):
            raise InputError(
                f"masks is a {type(masks).__name__}, but should be a folder, or a function that finds one."
            )
        self.prompts = class_prompts(
            photos.classes, self.settings.prompt, self.settings.candidates, prompts, object, self.settings.tidy_names
        )
        self.choosing = self.detecting and any(len(prompts) > 1 for prompts in self.prompts)
        self.function_checksums: dict[str, str] = {}

    def recorded_settings(self) -> dict[str, Any]:
        """Returns the settings as the store's manifest holds them."""
        recorded = self.settings.in_effect(own_masks=not self.detecting)
        if self.mask_finder is not None:
            recorded["own_masks"] = FUNCTION
        if self.detecting:
            recorded["prompts"] = dict(zip(self.photos.classes, self.prompts, strict=True))
        return recorded

    @cached_property
    def finder(self) -> Finder:
        kind = WeighingFinder if self.settings.boxes == "weighed" else Finder
        return kind(self.settings, self.prompts, self.device)

    @cached_property
    def eraser(self) -> Eraser:
        return Eraser(self.settings, self.photos.classes, self.choosing, self.device)

    def row_maker(self, batch_size: int) -> RowMaker:
        # The user's functions are described now and never again, since running may change what they hold.
        for role, function in {"mask finder": self.mask_finder, "infill": self.settings.infill}.items():
            if callable(function):
                self.function_checksums[role] = function_checksum(role, function)
        return RowMaker(
            description="Segmenting",
            settings=self.recorded_settings(),
            identities=self.identities,
            format_1_source=self.format_1_source,
            rows=partial(self.rows, batch_size=batch_size),
            defaults=default_settings(),
            masks=self.masks_path,
        )

    @cached_property
    def weight_checksums(self) -> list[str] | None:
        finding = [self.settings.detector_weights, self.settings.segmenter_weights] if self.detecting else []
        return local_checksums([*finding, *infill_weights(self.settings)])

    @cached_property
    def judge_checksums(self) -> list[str] | None:
        return local_checksums(self.settings.judges)

    def identities(self, indices: list[int]) -> Iterator[Identity]:
        """Yields what each photo's pixels are made from. Its key never counts, and its class only if it is used."""
        mask_checksums = self.given_masks.checksums(indices) if self.given_masks else {}
        weighing = digest(WEIGHTS) if self.detecting and self.settings.boxes == "weighed" else None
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
                weights=self.weight_checksums,
                weighing=weighing,
                judged_as=class_name if is_judged else None,
                judges=self.judge_checksums if is_judged else None,
                finder=self.function_checksums.get("mask finder"),
                found_as=None if self.mask_finder is None else class_name,
                infill=self.function_checksums.get("infill"),
            )

    def format_1_source(self, index: int) -> str:
        """Returns the photo's length and its mask's CRC, if that release read both rightly."""
        try:
            with self.photos.content(index) or self.photos.path(index).open("rb") as file:
                if MISREAD_PHOTO.test(file):
                    return "corrected"
            mask = self.given_masks.format_1_source(index) if self.given_masks else ""
        except (OSError, UnreadableImage):
            return "unreadable"
        return f"{self.photos.size(index)}{mask}"

    def rows(self, todo: list[int], batch_size: int) -> Iterator[Row | UnreadableImage]:
        """Yields a row for each photo. Threads read and finish photos while the models work on others."""
        with ThreadPoolExecutor(4) as pool:
            read_traces = ahead(pool, self.read, todo, 2 * batch_size)
            traces = self.find(read_traces, batch_size if self.detecting else 1)
            if self.function_checksums or not threads_may_erase(self.settings, self.choosing, self.device):
                # The user's functions stay in this thread, so they need no lock, and an error loses no earlier row.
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
            readable = [trace for trace in batch if isinstance(trace, Trace)]
            if readable:
                self.eraser  # noqa: B018  (loaded here, once, before the threads that share it)
            if searched := [trace for trace in readable if trace.miss != NO_OBJECT]:
                self._find_candidates(searched)
            yield from batch

    def _find_candidates(self, traces: list[Trace]) -> None:
        if self.detecting:
            self.finder(traces)
        elif self.mask_finder is not None:
            for trace in traces:
                class_name = self.photos.classes[trace.label]
                mask = find_mask(self.mask_finder, trace.key, trace.photo, class_name, self.settings.mask_value)
                _give_mask(trace, mask)

    def finish(self, trace: Trace | UnreadableImage) -> Row | UnreadableImage:
        """Paints the hole, and returns the photo's row."""
        if isinstance(trace, UnreadableImage):
            return trace
        self.eraser(trace)
        class_name = self.photos.classes[trace.label]
        return encode_row(trace.key, class_name, trace.photo, trace.outcome, self.settings.quality)


def _give_mask(trace: Trace, mask: np.ndarray) -> None:
    trace.candidates = [Candidate(mask)] if mask.any() else []
