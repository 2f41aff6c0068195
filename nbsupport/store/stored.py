"""All the rows that a store has on disk, as a build sees them: those that were superseded or hidden too."""

from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from nbsupport.store.index import all_rows, is_latest
from nbsupport.store.pictures import Listing, Pictures
from nbsupport.store.rows import PICTURES, Row, labelled
from nbsupport.store.shards import with_shards


def list_rows(store: Path) -> Listing:
    """Returns the store with all its rows and shards."""
    return with_shards(store, lambda shards: (store, all_rows(store, list(shards)), list(shards)))


class StoredRows:
    """A store's rows, by position in ``table``. ``latest`` maps each key to the position of the row that counts."""

    def __init__(self, store: Path) -> None:
        listing = list_rows(store)
        _, self.table, _ = listing
        self.pictures = Pictures(listing, partial(list_rows, store))
        self.keys: list[str] = self.table["key"].to_pylist()
        self.classes: list[str] = self.table["class"].to_pylist()
        self.sources: list[str] = self.table["source"].to_pylist()
        self.latest = {self.keys[position]: position for position in np.flatnonzero(is_latest(self.table)).tolist()}
        self.last_written: int = pc.max(self.table["written"]).as_py() or 0

    def copy(self, position: int, key: str, class_name: str) -> Row:
        """Returns a row with its pictures, as a fresh build would make it for that key and class."""
        (row,) = self.table.slice(position, 1).to_pylist()
        present = ["original"] if row["miss"] else PICTURES
        for picture in present:
            row[picture] = bytes(self.pictures.read(picture, position))
        return labelled(row, key, class_name)
