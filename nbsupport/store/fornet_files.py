"""Finds and reads the files of the released ForNet data set: its patches, or the pictures made from them."""

import gzip
import io
import os
import pickle
import zipfile
import zlib
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.reader import UnreadableImage
from nbsupport.plumbing.errors import InputError

MAX_BYTES = 256 * 2**20  # of one file, unpacked; a patch at 512 px has 8 MB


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


def member_checksums(root: Path, members: list[Member]) -> list[str]:
    """Returns what tells each file's content: for one in a zip, the CRC and length that the zip lists."""
    on_disk = [member.name for member in members if not member.archive]
    checksum_of = dict(zip(on_disk, file_checksums(root, on_disk), strict=True))
    return [
        f"{member.archive.getinfo(member.name).CRC:08x} {member.length}" if member.archive else checksum_of[member.name]
        for member in members
    ]


Members = dict[str, Member]  # by member_name


def member_name(wnid: str, file: str) -> str:
    """Returns ``<wnid>/<stem>``. In Hugging Face's ImageNet a stem ends in the WordNet id, which is dropped."""
    stem, _, _ = file.partition(".")
    return f"{wnid}/{stem.removesuffix(f'_{wnid}')}"


def find_members(root: Path, split: str, stack: ExitStack) -> dict[str, Members]:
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
            by_name[member_name(folders[-1], file)] = member
    return by_name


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


def read_patch(member: Member) -> dict[str, Any]:
    """Returns the arrays of a patch by name."""
    content = member.read()
    try:
        return dict(_ArraysOnly(io.BytesIO(content)).load())
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError, AttributeError) as error:
        raise UnreadableImage(str(member), f"it is no ForNet patch: {error}") from error
