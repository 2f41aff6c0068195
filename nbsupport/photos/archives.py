"""Unpacks an archive once, into the user's cache folder."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from nbsupport.photos.checksums import file_checksums
from nbsupport.plumbing.errors import InputError

_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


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
            tar.extractall(folder, filter="data")
        return
    try:
        file = zipfile.ZipFile(archive, metadata_encoding="utf-8")  # macOS writes that without saying so
    except UnicodeDecodeError:
        file = zipfile.ZipFile(archive)
    with file:
        members = file.infolist()
        needed = sum(member.file_size for member in members)
        if needed > shutil.disk_usage(folder).free:
            raise OSError(f"its {needed:,} bytes do not fit on that disk")
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as PowerShell writes paths
            file.extract(member, folder)
