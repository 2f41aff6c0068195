"""Runs the offline stage over a set of photos, into a store."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nbsupport.identity.parts import Identity, identify
from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.collection import Photos
from nbsupport.photos.masks import find_masks, read_mask
from nbsupport.photos.reader import UnreadableImage, capped
from nbsupport.plumbing.checks import Count, checked
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.files import PathLike
from nbsupport.plumbing.launch import launch
from nbsupport.plumbing.threads import ahead
from nbsupport.segment.candidates import Candidate
from nbsupport.segment.local_weights import infill_weights, local_checksums
from nbsupport.segment.prompts import Lineages, class_prompts
from nbsupport.segment.separator import Eraser, Finder, Trace
from nbsupport.segment.settings import default_settings, resolve
from nbsupport.store.rows import Row, encode_row
from nbsupport.store.scenes import SceneStore
from nbsupport.store.survey import RowMaker
from nbsupport.store.updates import parse_part, update_store

VERSION = 1  # raised when a correction changes the scenes that are made


def build_store(
    photos: Photos,
    path: PathLike,
    *,
    preset: str = "fast",
    masks: PathLike | None = None,
    prompts: Lineages | None = None,
    device: str = "auto",
    processes: int = 1,
    part: str | None = None,
    batch_size: int = 4,
    force: bool = False,
    **changes: Any,
) -> SceneStore:
    """Cuts the object out of every photo, fills the hole, and returns the store at ``path``.

    ``masks`` is a folder of your own masks, which skips detection. ``prompts`` gives the ancestors of classes that
    WordNet does not know. Any other keyword changes one setting of ``preset``, such as ``infill="telea"``.

    A rerun does only the photos that are new, changed or were unreadable. One with other settings is refused.
    ``force`` builds everything anew, with any settings, and keeps the earlier store until the new one is whole.
    ``processes`` share the work, one per GPU. Jobs that each take a ``part``, such as ``"3/8"``, fill one store.
    """
    stage = _Stage(photos, preset, masks, prompts, device, changes)
    maker = stage.row_maker(checked("batch_size", batch_size, Count))
    processes = checked("processes", processes, Count)

    def spread(work: Callable[[], None], folder: Path) -> None:
        return work() if processes == 1 else launch(work, stage.device, folder, processes)

    return update_store(Path(path).expanduser(), photos, maker, part=parse_part(part), force=force, spread=spread)


def trace_photos(
    photos: Photos,
    indices: Iterable[int],
    *,
    preset: str = "fast",
    masks: PathLike | None = None,
    prompts: Lineages | None = None,
    device: str = "auto",
    **changes: Any,
) -> Iterator[Trace]:
    """Every intermediate result of :func:`build_store` for the readable ones of some photos. Nothing is stored."""
    stage = _Stage(photos, preset, masks, prompts, device, changes)
    for trace in stage.find(map(stage.read, indices), 1):
        if isinstance(trace, Trace):
            stage.eraser(trace)
            yield trace


class _Stage:
    """The three steps of a photo. ``read`` and ``finish`` run in threads, beside the models in ``find``."""

    def __init__(
        self,
        photos: Photos,
        preset: str,
        masks: PathLike | None,
        prompts: Lineages | None,
        device: str,
        changes: dict[str, Any],
    ) -> None:
        self.photos, self.settings, self.device = photos, resolve(preset, changes), pick_device(device)
        self.mask_folder = None if masks is None else Path(masks).expanduser().absolute()
        self.masks = None if self.mask_folder is None else find_masks(photos, self.mask_folder)
        self.prompts = class_prompts(photos.classes, self.settings.prompt, self.settings.candidates, prompts)

    def recorded_settings(self) -> dict[str, Any]:
        prompts = {} if self.masks else {"prompts": dict(zip(self.photos.classes, self.prompts, strict=True))}
        return self.settings.in_effect(own_masks=bool(self.masks)) | prompts

    @cached_property
    def finder(self) -> Finder:
        return Finder(self.settings, self.prompts, self.device)

    @cached_property
    def eraser(self) -> Eraser:
        choosing = not self.masks and any(len(prompts) > 1 for prompts in self.prompts)
        return Eraser(self.settings, self.photos.classes, choosing, self.device)

    def row_maker(self, batch_size: int) -> RowMaker:
        rows = partial(self.rows, batch_size=batch_size)
        settings = self.recorded_settings()
        return RowMaker("Segmenting", settings, self.identities, self.format_1_source, rows, default_settings())

    @cached_property
    def weight_checksums(self) -> list[str] | None:
        finding = [] if self.masks else [self.settings.detector_weights, self.settings.segmenter_weights]
        return local_checksums([*finding, *infill_weights(self.settings)])

    @cached_property
    def judge_checksums(self) -> list[str] | None:
        return local_checksums(self.settings.judges)

    def identities(self, indices: list[int]) -> Iterator[Identity]:
        """What each photo's pixels are made from. Its key is no part of that, and its class only if judges choose."""
        mask_checksums = self._mask_checksums(indices)
        for index, photo in zip(indices, self.photos.checksums(indices), strict=True):
            prompts = None if self.masks else self.prompts[self.photos.labels[index]]
            judged = prompts is not None and len(prompts) > 1 and len(self.settings.judges) > 0
            yield identify(
                "segment",
                VERSION,
                photo=photo,
                mask=mask_checksums.get(index),
                prompts=prompts,
                weights=self.weight_checksums,
                judged_as=self.photos.class_of(index) if judged else None,
                judges=self.judge_checksums if judged else None,
            )

    def _mask_checksums(self, indices: list[int]) -> dict[int, str]:
        if not self.masks or not self.mask_folder:
            return {}
        files = {index: str(self.masks[index]) for index in indices if self.masks[index]}
        return dict(zip(files, file_checksums(self.mask_folder, list(files.values())), strict=True))

    def format_1_source(self, index: int) -> str:
        """The photo's length and its mask's CRC."""
        length, mask = self.photos.size(index), self.masks and self.masks[index]
        try:
            return f"{length} {zlib.crc32(mask.read_bytes()):08x}" if mask else f"{length}"
        except OSError:
            return "unreadable"

    def rows(self, todo: list[int], batch_size: int) -> Iterator[Row | UnreadableImage]:
        with ThreadPoolExecutor(4) as pool:
            found = self.find(ahead(pool, self.read, todo, 2 * batch_size), batch_size)
            yield from ahead(pool, self.finish, found, batch_size)

    def read(self, index: int) -> Trace | UnreadableImage:
        try:
            full, label = self.photos[index]
            photo = capped(full, self.settings.max_side)
            trace = Trace(self.photos.keys[index], label, np.asarray(photo))
            if self.masks and (path := self.masks[index]):
                drawn = Image.fromarray(read_mask(path, full.size, self.settings.mask_value)).convert("L")
                mask = np.asarray(drawn.resize(photo.size, Image.Resampling.BOX)) > 127
                trace.candidates = [Candidate(mask)] if mask.any() else []
            elif self.masks:
                trace.miss = "it has no mask file"
        except UnreadableImage as error:
            return error
        return trace

    def find(self, traces: Iterator[Trace | UnreadableImage], batch_size: int) -> Iterator[Trace | UnreadableImage]:
        while batch := list(islice(traces, batch_size)):
            if readable := [trace for trace in batch if isinstance(trace, Trace)]:
                self.eraser  # noqa: B018  (loaded here, once, before the threads that share it)
                if not self.masks:
                    self.finder(readable)
            yield from batch

    def finish(self, trace: Trace | UnreadableImage) -> Row | UnreadableImage:
        if isinstance(trace, UnreadableImage):
            return trace
        self.eraser(trace)
        name = self.photos.classes[trace.label]
        return encode_row(trace.key, name, trace.photo, trace.separation or str(trace.miss), self.settings.quality)
