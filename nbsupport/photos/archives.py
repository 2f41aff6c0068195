"""Unpacks an archive once, into the user's cache folder."""

import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.names import printable
from nbsupport.plumbing.errors import InputError

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
MOST_GROWTH = 50  # photos hardly shrink in an archive
ALWAYS_ALLOWED = 100_000_000  # bytes
_BLOCK = 4096  # even an empty file takes room


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def unpacked(archive: Path) -> Path:
    """Returns a folder with the archive's files. It is named after their bytes, so a changed archive gets a new one."""
    (checksum,) = file_checksums(archive.parent, [archive.name])
    folder = user_cache_path("nbsupport") / "archives" / (checksum or "unreadable")
    staging = folder.with_suffix(".partial")
    try:
        with FileLock(folder.with_suffix(".lock")):
            if not folder.is_dir():
                shutil.rmtree(staging, ignore_errors=True)
                staging.mkdir()
                _unpack(archive, staging)
                staging.rename(folder)
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, zlib.error) as error:
        shutil.rmtree(staging, ignore_errors=True)
        raise InputError(f"Cannot unpack {archive} into {folder}: {error}. Unpack it, and give the folder.") from error
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    if archive.suffix.lower() != ".zip":
        with tarfile.open(archive) as tar:
            _announce(archive, folder, (member.size for member in tar))
            tar.extractall(folder, filter="data")
        return
    try:
        file = zipfile.ZipFile(archive, metadata_encoding="utf-8")  # macOS writes that without saying so
    except UnicodeDecodeError:
        file = zipfile.ZipFile(archive)
    with file:
        members = file.infolist()
        _announce(archive, folder, (member.file_size for member in members))
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as PowerShell writes paths
            file.extract(member, folder)


def _announce(archive: Path, folder: Path, sizes: Iterable[int]) -> None:
    """Says how much will be unpacked and where, or refuses files of these sizes as too large."""
    limit = max(MOST_GROWTH * archive.stat().st_size, ALWAYS_ALLOWED)
    needed = 0
    for size in sizes:
        needed += max(size, _BLOCK)
        if needed > limit:
            raise OSError(f"it grows past the limit of {limit / 1e6:,.0f} MB for an archive of its size")
    if needed > shutil.disk_usage(folder).free:
        raise OSError(f"its {needed:,} bytes do not fit on that disk")
    print(printable(f"Unpacking {archive.name} ({needed / 1e6:,.1f} MB) into {folder.parent}, which you may delete."))
