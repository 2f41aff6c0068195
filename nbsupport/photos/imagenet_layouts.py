"""ImageNet and TinyImageNet where a split is not yet in class folders."""

from pathlib import Path

from nbsupport.photos.folders import subfolders
from nbsupport.photos.listings import Entry, read_columns
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.tables import read_table

_KAGGLE = "ILSVRC/Data/CLS-LOC"


def splits_home(root: Path) -> Path:
    """Returns the folder that holds the splits: Kaggle's lie three levels down."""
    places = (_KAGGLE, _KAGGLE.removeprefix("ILSVRC/"), "tiny-imagenet-200")
    return next((root / place for place in places if (root / place / "val").is_dir()), root)


def flat_validation(folder: Path) -> list[Entry] | None:
    """Returns the labels of a validation folder without class folders, from where Kaggle or TinyImageNet has them."""
    inside = subfolders(folder)
    notes = folder / "val_annotations.txt"
    if notes.is_file() and inside == ["images"] and not subfolders(folder / "images"):
        return [(f"images/{file}", wnid) for file, wnid in read_columns(notes, 2)]
    solutions = [home / "LOC_val_solution.csv" for home in folder.parents[:4]]
    solution = next(filter(Path.is_file, solutions), None)
    if inside or solution is None:
        return None
    rows = read_table(solution, ["imageid", "predictionstring"], [])
    return [(f"{row['imageid']}.JPEG", row["predictionstring"].split()[0]) for row in rows]


def refuse_tars(root: Path, split: str | None) -> None:
    """Raises an error if ``root`` is one of ImageNet's tars, or has them and the split is not unpacked beside them."""
    pattern = "ILSVRC2012_img_*.tar"
    tar = root if root.match(pattern) else next(root.glob(pattern), None)
    if tar and not (root / (split or "train")).is_dir():
        raise InputError(
            f"{tar} must be unpacked first. Put ILSVRC2012_img_train.tar, ILSVRC2012_img_val.tar and "
            "ILSVRC2012_devkit_t12.tar.gz, which has the validation labels, in one folder, and run there: "
            "python -c \"from torchvision.datasets import ImageNet; ImageNet('.', 'val'); ImageNet('.', 'train')\""
        )
