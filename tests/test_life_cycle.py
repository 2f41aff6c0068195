"""Any edits to a data set, with reruns between them, end where one fresh run on the final state ends."""

import shutil
import tempfile
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from safetensors.torch import load_file
from scenes import save

from nbsupport import InputError, Recombination, SceneStore, build_store, open_photos
from nbsupport.segment import build
from nbsupport.train import Execution, get_recipe, new_classifier, train_classifier

SPLITS = ("train", "val")
ANY = st.integers(0, 99)


@dataclass(frozen=True)
class Photo:
    """What a photo's files are drawn from. All photos are bitmaps of one length."""

    pixels: int
    label: str
    margin: int | None = 8  # of its mask; None for no mask
    readable: bool = True

    @property
    def content(self):
        return self.pixels, self.margin


class DataSet(RuleBasedStateMachine):
    """A CSV list without a validation split, so that edits move photos across the hold-out."""

    def __init__(self):
        super().__init__()
        self.cleanup = ExitStack()
        self.folder = Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))
        self.cleanup.enter_context(warnings.catch_warnings(action="ignore"))
        self.segmented = self.cleanup.enter_context(patch.object(build, "encode_row", wraps=build.encode_row))
        self.numbers = count()
        self.photos, self.rejected = {}, {}
        self.infill, self.learning_rate = "grey", 1e-3
        self.built_with, self.ever_segmented, self.ever_trained = "grey", set(), set()
        for label in ["cat", "dog"] * 7:
            self.add(label)
        self.rerun()

    def teardown(self):
        with self.cleanup:
            self.rerun()

    def key(self, number):
        return sorted(self.photos)[number % len(self.photos)]

    def put(self, key, photo):
        self.photos[key] = photo
        path, mask = self.folder / "photos" / key, self.folder / "masks" / f"{key}.png"
        save(path, np.random.default_rng(photo.pixels).integers(0, 255, (32, 32, 3), np.uint8))
        if not photo.readable:
            path.write_bytes(b"")
        mask.unlink(missing_ok=True)
        if photo.margin:
            save(mask, np.pad(np.full([32 - 2 * photo.margin] * 2, 255, np.uint8), photo.margin))

    def edit(self, number, **changes):
        self.put(self.key(number), replace(self.photos[self.key(number)], **changes))

    def classes_are_large(self):
        return min(Counter(photo.label for photo in self.photos.values() if photo.readable).values()) > 5

    @rule(label=st.sampled_from(["cat", "dog"]))
    def add(self, label):
        number = next(self.numbers)
        self.put(f"{number}.bmp", Photo(number, label))

    @precondition(classes_are_large)
    @rule(number=ANY)
    def remove(self, number):
        (self.folder / "photos" / self.key(number)).unlink()
        del self.photos[self.key(number)]

    @rule(number=ANY)
    def rename(self, number):
        old, new = self.key(number), f"{next(self.numbers)}.bmp"
        if old not in self.rejected:
            self.put(new, self.photos.pop(old))
            (self.folder / "photos" / old).unlink()

    @rule(number=ANY)
    def duplicate(self, number):
        if self.key(number) not in self.rejected and self.photos[self.key(number)].readable:
            self.put(f"{next(self.numbers)}.bmp", self.photos[self.key(number)])

    @rule(number=ANY)
    def replace_pixels(self, number):
        self.edit(number, pixels=next(self.numbers))

    @precondition(classes_are_large)
    @rule(number=ANY, label=st.sampled_from(["cat", "dog"]))
    def relabel(self, number, label):
        self.edit(number, label=label)

    @rule(number=ANY, margin=st.sampled_from([None, 4, 8]))
    def change_mask(self, number, margin):
        self.edit(number, margin=margin)

    @precondition(classes_are_large)
    @rule(number=ANY)
    def damage(self, number):
        self.mend_all()  # one at a time: a split without any readable photo is refused
        self.edit(number, readable=False)

    @rule()
    def mend_all(self):
        for key, photo in self.photos.items():
            self.put(key, replace(photo, readable=True))

    @rule(number=ANY)
    def reject_or_restore(self, number):
        self.rerun()
        store = SceneStore(self.folder / "out" / "train")
        key = store[number % len(store)].key
        if key in store.rejected:
            store.restore([key])
            del self.rejected[key]
        else:
            store.reject([key])
            self.rejected[key] = self.photos[key].content

    @rule(infill=st.sampled_from(["grey", "smooth"]), learning_rate=st.sampled_from([1e-3, 2e-3]))
    def change_settings(self, infill, learning_rate):
        self.infill, self.learning_rate = infill, learning_rate

    def build(self, out, **options):
        rows = "".join(f"{key},{photo.label}\n" for key, photo in self.photos.items())
        (self.folder / "photos" / "list.csv").write_text(f"path,label\n{rows}")
        options |= {"masks": self.folder / "masks", "infill": self.infill}
        return {split: build_store(self.open(split), out / split, **options) for split in SPLITS}

    def open(self, split):
        return open_photos(self.folder / "photos" / "list.csv", split)

    def train(self, store, out, on_epoch=None):
        recipe = get_recipe("small", epochs=2, size=16, batch_size=4, learning_rate=self.learning_rate)
        model, execution = new_classifier("small_cnn", store.classes, recipe, width=2), Execution(device="cpu")
        return train_classifier(
            model, store, self.open("val"), Recombination(), recipe, out / "run", execution=execution, on_epoch=on_epoch
        )

    def update_stores(self):
        """Other settings, or a split without any of its earlier photos, are refused until they are forced.

        Nothing else is segmented twice.
        """
        self.segmented.reset_mock()
        try:
            stores = self.build(self.folder / "out")
        except InputError as refusal:
            assert ("holds other photos" if self.infill == self.built_with else "other settings") in str(refusal)
            stores = self.build(self.folder / "out", force=True)
            self.built_with, self.ever_segmented = self.infill, set()
        else:
            segmented = {self.photos[call.args[0]].content for call in self.segmented.call_args_list}
            assert self.infill == self.built_with and not segmented & self.ever_segmented
        self.ever_segmented |= {photo.content for photo in self.photos.values() if photo.readable}
        return stores

    @rule()
    def rerun(self):
        stores = self.update_stores()
        shutil.rmtree(self.folder / "fresh", ignore_errors=True)
        fresh = self.build(self.folder / "fresh")
        for split in SPLITS:
            for scene in fresh[split]:
                if scene.key in self.rejected and self.rejected[scene.key] != self.photos[scene.key].content:
                    del self.rejected[scene.key]  # it is another scene now, which nobody has looked at
            fresh[split].reject(scene.key for scene in fresh[split] if scene.key in self.rejected)
            assert stores[split].table().equals(fresh[split].table())
            assert stores[split].fingerprint == fresh[split].fingerprint
            assert stores[split].unreadable == fresh[split].unreadable

        if self.is_refused(stores["train"]):
            return
        epochs_trained = []
        run = self.train(stores["train"], self.folder / "out", epochs_trained.append)
        made_from = (stores["train"].fingerprint, self.learning_rate)
        assert bool(epochs_trained) == (made_from not in self.ever_trained)
        self.ever_trained.add(made_from)

        fresh_run = self.train(fresh["train"], self.folder / "fresh")
        weights, expected = (load_file(each.folder / "model.safetensors") for each in (run, fresh_run))
        assert all(weights[name].equal(expected[name]) for name in expected)
        np.testing.assert_equal(run.accuracy, fresh_run.accuracy)
        self.check_scored(run, stores["train"])

    def readable_among_unseen(self, store):
        """Returns for each validation photo that the store does not hold whether it can be read."""
        trained, validation = set(store.photo_checksums()), self.open("val")
        pairs = zip(validation.keys, validation.checksums(), strict=True)
        return [self.photos[key].readable for key, checksum in pairs if checksum not in trained]

    def is_refused(self, store):
        """Training is refused if only unreadable photos are left to score."""
        readable = self.readable_among_unseen(store)
        if any(readable) or not readable:
            return False
        with pytest.raises(InputError, match="None of the photos .* can be read"):
            self.train(store, self.folder / "refused")
        return True

    def check_scored(self, run, store):
        assert run.epochs[-1]["evaluated"] == sum(self.readable_among_unseen(store))

    @invariant()
    def an_outdated_store_scores_no_photo_that_it_holds(self):
        if self.infill == self.built_with and len(self.photos) % 4 == 0:  # now and then, to keep the test quick
            rows = "".join(f"{key},{photo.label}\n" for key, photo in self.photos.items())
            (self.folder / "photos" / "list.csv").write_text(f"path,label\n{rows}")
            store = SceneStore(self.folder / "out" / "train")
            if not self.is_refused(store):
                self.check_scored(self.train(store, self.folder / "outdated"), store)


@pytest.mark.parametrize("sequences", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_edits_and_reruns_end_as_a_fresh_run(sequences):
    limits = settings(
        max_examples=sequences,
        stateful_step_count=16,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],  # shrinking a failure would take minutes
    )
    run_state_machine_as_test(DataSet, settings=limits)
