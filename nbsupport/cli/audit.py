"""``nbsupport audit``: the bias studies from a shell."""

import argparse
from pathlib import Path

from nbsupport.cli.model_flags import flagged_model
from nbsupport.measure import audit, read_groups
from nbsupport.measure.bias.audit_files import PAGE
from nbsupport.models.matching import match_outputs
from nbsupport.models.trained_photos import joined
from nbsupport.photos import open_photos
from nbsupport.photos.collection import Photos
from nbsupport.plumbing.errors import InputError, some
from nbsupport.segment import build_store
from nbsupport.show import save_report
from nbsupport.store import SceneStore, manifest
from nbsupport.train.unseen import unseen_photos

_BENCHMARKS = ("imagenet9", "counteranimal")
_FOR_THE_STORE = ("object", "masks", "no_object", "mask_value", "device", "processes", "force")
_PASSED_ON = (
    "studies",
    "max_photos",
    "draws",
    "focus_photos",
    "methods",
    "steps",
    "restrict",
    "device",
    "processes",
    "batch_size",
    "force",
)


def run_audit(arguments: argparse.Namespace) -> None:
    given = {name: value for name, value in vars(arguments).items() if value is not None}
    if arguments.check and "background" not in given.get("studies", ["background"]):
        raise InputError("--check needs the verdict of the background study. Add background to --studies.")
    models = {name: flagged_model(name, arguments) for name in arguments.models}
    benchmarks = {name: given[name] for name in _BENCHMARKS if name in given}
    options = {name: given[name] for name in _PASSED_ON if name in given}  # the others keep audit's defaults

    source = arguments.store.expanduser()
    if source.exists() and not (source / manifest.NAME).exists():
        photos = _photos_to_audit(source, arguments.split)
        trained_on = joined(*(model.trained_on for model in models.values()))
        if unseen := unseen_photos(photos, trained_on, "audited"):  # if there is none, audit says so
            photos = unseen
        photos = photos.at_most(arguments.max_photos)
        groups = read_groups(arguments.groups, photos, source)
        for name, model in models.items():  # before the long work
            model.check_trained()
            match_outputs(photos.classes, model.classes, name)
        building = {name: given[name] for name in _FOR_THE_STORE if name in given}
        store = build_store(photos, arguments.out.expanduser() / "store", **building)
    else:
        store = SceneStore(source)
        if unused := [
            "--" + name.replace("_", "-")
            for name in ("object", "masks", "no_object", "mask_value", "split")
            if name in given
        ]:
            raise InputError(f"{source} is a store, whose objects are cut out already: leave out {some(unused)}.")
        groups = read_groups(arguments.groups, store)

    report = audit(models, store, benchmarks=benchmarks, groups=groups, folder=arguments.out, **options)
    folder = save_report(report, arguments.out, data=source)
    print("In percent (focus: as a ratio; a probe's bias and peak: in log-probability), with 95% intervals")
    print(report.overview().to_string())
    if "background" in report.settings.studies:
        print(*map(report.background_verdict, report.models), sep="\n")
    print(f"Tables and figures are in {folder}. Start with {folder / PAGE}")


def _photos_to_audit(source: Path, split: str | None) -> Photos:
    """Returns the named split; or else all photos of a folder without splits, and ``val`` of one that has some."""
    try:
        return open_photos(source, split)
    except InputError:
        return open_photos(source, split or "val")  # any other fault is raised again
