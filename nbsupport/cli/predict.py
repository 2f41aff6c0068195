"""``nbsupport predict``: a model's label for each photo, as a CSV file."""

import argparse
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from nbsupport.cli.model_flags import flagged_model
from nbsupport.export.predictions import predict, unlabelled_photos
from nbsupport.photos.checksums import file_checksums
from nbsupport.photos.names import printable
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic, digest
from nbsupport.plumbing.tables import write_table


def run_predict(arguments: argparse.Namespace) -> None:
    out = arguments.out.expanduser()
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out is {out}, but should be a file that ends in .csv.")
    if out.exists() and not _receipt(out).exists():
        raise InputError(f"{out} would be lost: it is no unedited prediction. Give another --out, or remove it.")
    photos = unlabelled_photos(arguments.photos.expanduser())
    model = flagged_model(arguments.model, arguments).to(pick_device(arguments.device))
    table = predict(model, photos, arguments.batch_size)
    if table.empty:
        raise InputError(f"No photo in {printable(arguments.photos)} can be read, so {out} is not written.")
    write_table(out, table)
    with suppress(InputError), atomic(_receipt(out)) as receipt:
        receipt.touch()
    for index in range(len(photos)):
        if index not in table.index:
            print(f"Unreadable, and left out: {printable(photos.keys[index])}")
    print(f"The labels of {len(table):,} of {len(photos):,} photos are in {out}")


def _receipt(file: Path) -> Path:
    """Returns the file in the user's cache that exists if this command wrote just these bytes to just this path."""
    checksums = file_checksums(file.parent, [file.name])
    return user_cache_path("nbsupport") / "predictions" / digest([str(file.resolve()), checksums])
