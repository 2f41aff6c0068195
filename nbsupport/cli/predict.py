"""``nbsupport predict``: a model's label for each photo, as a CSV file."""

import argparse

from nbsupport.cli.model_flags import flagged_model
from nbsupport.export.predictions import predict, unlabelled_photos
from nbsupport.photos.names import printable
from nbsupport.plumbing.devices import pick_device
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.tables import write_table


def run_predict(arguments: argparse.Namespace) -> None:
    out = arguments.out.expanduser()
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise InputError(f"--out is {out}, but should be a file that ends in .csv.")
    if out.resolve() == arguments.photos.expanduser().resolve():
        raise InputError(f"--out would replace the list of photos, {out}. Name another file.")
    photos = unlabelled_photos(arguments.photos.expanduser())
    model = flagged_model(arguments.model, arguments).to(pick_device(arguments.device))
    table = predict(model, photos, arguments.batch_size)
    write_table(out, table)
    for index in range(len(photos)):
        if index not in table.index:
            print(f"Unreadable, and left out: {printable(photos.keys[index])}")
    print(f"The labels of {len(table):,} of {len(photos):,} photos are in {out}")
