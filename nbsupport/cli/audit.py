"""``nbsupport shortcuts`` and ``nbsupport audit``: the two commands that end in a verdict on a folder of photos.

To add a flag, declare it in the command's ``add_..._flags``. One of ``shortcuts`` sets the notebook's parameter of
the same name. One of ``audit`` is passed on by its name in ``_FOR_THE_STORE`` or ``_FOR_THE_AUDIT``.
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nbsupport.cli.jobs import Variant, jobs_of, notebook_parameters
from nbsupport.cli.model_flags import flagged_model, model_options
from nbsupport.cli.run import SHIPPED, run_jobs
from nbsupport.plumbing.errors import InputError, some

if TYPE_CHECKING:
    from nbsupport.models import Classifier
    from nbsupport.photos.collection import Photos

MODEL_HELP = "a timm, torchvision or Hugging Face name, a model's folder, or a file of weights"
_CUTTING = ("object", "masks", "no_object", "mask_value")
_MACHINE = ("device", "processes", "force")
_FOR_THE_STORE = (*_CUTTING, *_MACHINE)
_FOR_THE_AUDIT = (
    *_MACHINE,
    "studies",
    "max_photos",
    "draws",
    "focus_photos",
    "methods",
    "steps",
    "restrict",
    "batch_size",
)


def _add_shared_flags(command: ArgumentParser) -> None:
    command.add_argument("--object", metavar="WORDS", help="what to cut out, such as bird; default: the class's name")
    command.add_argument("--masks", metavar="DIR", help="your own masks, or a COCO file, in place of the detector")
    command.add_argument("--mask-value", type=int, metavar="N", help="the object's value in your masks")
    command.add_argument("--no-object", nargs="+", metavar="CLASS", help="the classes whose photos show no object")
    command.add_argument("--check", action="store_true", help="exit with 3 for a shortcut, and 4 if that is undecided")
    command.add_argument("--groups", metavar="FILE", help="a CSV file with each photo's group: adds the worst group")
    command.add_argument("--device", help="auto, cuda, mps or cpu")


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Returns those of these flags that were given. The others keep the defaults of what they are passed to."""
    return {name: vars(arguments)[name] for name in names if vars(arguments).get(name) is not None}


def _exit_status(arguments: Namespace) -> int:
    """Returns the status that ``--check`` gives for the verdict on the kept model, or on all audited ones."""
    if not arguments.check:
        return 0
    saved = json.loads((arguments.out.expanduser() / "verdict.json").read_bytes())
    names = [saved["kept"]] if "kept" in saved else saved["models"]
    outcomes = {saved["models"][name]["verdict"] for name in names}
    return 3 if "shortcut" in outcomes else 4 if "undecided" in outcomes else 0


def add_shortcuts_flags(shortcuts: ArgumentParser) -> None:
    shortcuts.add_argument("data", metavar="PHOTOS", help="a folder of class folders, or a list; see docs/data.md")
    shortcuts.add_argument("--out", metavar="DIR", type=Path, required=True, help="gets report.html and model")
    shortcuts.add_argument("--model", metavar="MODEL", help="your classifier, or a pretrained one; default: a ViT-S")
    shortcuts.add_argument("--method", choices=["head", "finetune"], help="what learns; default: head; for yours, both")
    _add_shared_flags(shortcuts)


def run_shortcuts(arguments: Namespace) -> int:
    """Runs the shipped notebook ``10_shortcuts``, and returns the exit status."""
    notebook = SHIPPED / "notebooks" / "10_shortcuts.ipynb"
    flags = _given(arguments, *(name for name in notebook_parameters(notebook) if name != "force"))
    options = model_options(arguments)
    options.pop("size", None)  # which is a parameter of its own
    values = {"segmentation": _given(arguments, "mask_value"), "model_options": options}
    without_a_preset = Variant(notebook, values={name: value for name, value in values.items() if value})
    changes = dict(arguments.p) | flags
    run_jobs(jobs_of([without_a_preset], data=None, out=arguments.out, changes=changes, force=arguments.force))
    return _exit_status(arguments)


def add_audit_flags(audit: ArgumentParser) -> None:
    audit.add_argument("models", nargs="+", metavar="MODEL", help=MODEL_HELP)
    audit.add_argument("store", type=Path, metavar="PHOTOS", help="validation photos, or a scene store of them")
    audit.add_argument("--split", help="of photos that have splits; default: val")
    audit.add_argument("--out", metavar="DIR", type=Path, default=Path("outputs/audit"), help="default: %(default)s")
    audit.add_argument(
        "--studies",
        nargs="+",
        metavar="STUDY",
        help="default: background focus centre size; also: centre_probe size_probe",
    )
    audit.add_argument("--max-photos", type=int, metavar="N", help="use at most this many cut-outs")
    audit.add_argument("--draws", type=int, metavar="N", help="composites per cut-out and condition")
    audit.add_argument("--focus-photos", type=int, metavar="N", help="cut-outs for attribution, the slowest study")
    audit.add_argument("--methods", nargs="+", metavar="NAME", help="of grad_cam grad_cam_pp integrated_gradients")
    audit.add_argument("--steps", type=int, metavar="N", help="steps of Integrated Gradients")
    audit.add_argument("--restrict", action="store_true", help="predict only among the store's classes")
    audit.add_argument("--imagenet9", type=Path, metavar="DIR", help="also score ImageNet-9")
    audit.add_argument("--counteranimal", type=Path, metavar="DIR", help="also score CounterAnimal")
    audit.add_argument("--processes", type=int, metavar="N", help="how many GPUs share the work")
    audit.add_argument("--batch-size", type=int, metavar="N", help="lower it if memory runs out")
    _add_shared_flags(audit)


def run_audit(arguments: Namespace) -> int:
    """Audits the models on a store, or on photos that it first cuts out, and returns the exit status."""
    from nbsupport.measure import audit, read_groups
    from nbsupport.measure.bias.report import PAGE
    from nbsupport.segment import build_store
    from nbsupport.show import save_report
    from nbsupport.store import SceneStore

    if arguments.check and "background" not in (arguments.studies or ["background"]):
        raise InputError("--check needs the verdict of the background study. Add background to --studies.")
    models = {name: flagged_model(name, arguments) for name in arguments.models}
    source = arguments.store.expanduser()
    if source.exists() and not (source / "manifest.json").exists():
        photos = _photos_to_audit(source, models, arguments)
        groups = read_groups(arguments.groups, photos, source)
        store = build_store(photos, arguments.out.expanduser() / "store", **_given(arguments, *_FOR_THE_STORE))
    else:
        store = SceneStore(source)
        if unused := ["--" + name.replace("_", "-") for name in _given(arguments, *_CUTTING, "split")]:
            raise InputError(f"{source} is a store, whose objects are cut out already: leave out {some(unused)}.")
        groups = read_groups(arguments.groups, store)

    benchmarks = _given(arguments, "imagenet9", "counteranimal")
    options = _given(arguments, *_FOR_THE_AUDIT)
    report = audit(models, store, benchmarks=benchmarks, groups=groups, folder=arguments.out, **options)
    folder = save_report(report, arguments.out, data=source)
    print("In percent (focus: as a ratio; a probe's bias and peak: in log-probability), with 95% intervals")
    print(report.overview().to_string())
    if "background" in report.settings.studies:
        print(*map(report.background_verdict, report.models), sep="\n")
    print(f"Tables and figures are in {folder}. Start with {folder / PAGE}")
    return _exit_status(arguments)


def _photos_to_audit(source: Path, models: dict[str, "Classifier"], arguments: Namespace) -> "Photos":
    """Returns the photos that no model trained on, and refuses a model that does not fit them before the long work.

    Without ``--split``, those are all photos of a folder without splits, and ``val`` of one that has some.
    """
    from nbsupport.models.checkpoints import joined
    from nbsupport.models.classifier import match_outputs
    from nbsupport.photos import open_photos
    from nbsupport.train.samples import unseen_photos

    try:
        photos = open_photos(source, arguments.split)
    except InputError:
        photos = open_photos(source, arguments.split or "val")  # any other fault is raised again
    trained_on = joined(*(model.trained_on for model in models.values()))
    photos = unseen_photos(photos, trained_on, "audited") or photos  # if there is none, audit says so
    photos = photos.at_most(arguments.max_photos)
    for name, model in models.items():
        model.check_trained()
        match_outputs(photos.classes, model.classes, name)
    return photos
