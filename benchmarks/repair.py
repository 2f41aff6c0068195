"""Repairs a ResNet-18 that a plain PyTorch loop has fine-tuned, and scores `repaired.pth` in plain timm.

    python benchmarks/repair.py TERRIERS --object dog --out outputs/terriers

The folder holds train, val, test, and a groups.csv whose last column is the context. Only the scores use that.
"""

import argparse
from pathlib import Path

import pandas as pd
import timm
import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from nbsupport.cli.main import main as nbsupport

SIZE = 112
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CROP = [transforms.Resize(SIZE), transforms.CenterCrop(SIZE), transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


def train_plainly(photos: ImageFolder, seed: int) -> dict[str, torch.Tensor]:
    torch.manual_seed(seed)
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(photos.classes))
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3)
    for _ in range(3):
        for images, labels in DataLoader(photos, 32, shuffle=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images), labels).backward()
            optimizer.step()
    return network.state_dict()


@torch.no_grad()
def scores(weights: Path, folder: Path, contexts: pd.Series) -> str:
    photos = ImageFolder(folder / "test", transforms.Compose(CROP))
    network = timm.create_model("resnet18", num_classes=len(photos.classes)).eval()
    network.load_state_dict(torch.load(weights), strict=True)
    right = pd.Series(torch.cat([network(images).argmax(1) == labels for images, labels in DataLoader(photos, 32)]))
    paths = [Path(path).relative_to(folder).as_posix() for path, _ in photos.samples]
    groups = right.groupby([photos.targets, contexts[paths].tolist()]).mean()
    return f"mean {right.mean():.1%}, worst group {groups.min():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--object", required=True)
    parser.add_argument("--seeds", nargs="+", default=[0, 1, 2], type=int)
    arguments = parser.parse_args()
    folder, out = arguments.photos, arguments.out
    true_contexts = pd.read_csv(folder / "groups.csv", index_col="path").iloc[:, -1]
    training = ImageFolder(folder / "train", transforms.Compose([transforms.RandomHorizontalFlip(), *CROP]))
    out.mkdir(parents=True, exist_ok=True)

    for seed in arguments.seeds:
        plain = out / f"plain-{seed}.pth"
        if not plain.exists():
            torch.save(train_plainly(training, seed), plain)
        command = ["shortcuts", folder, "--out", out, "--object", arguments.object, "-p", "seed", seed]
        command += ["--model", plain, "--architecture", "resnet18", "--classes", *training.classes]
        command += ["--size", SIZE, "--mean", *MEAN, "--std", *STD]
        if nbsupport(list(map(str, command))):
            raise SystemExit(1)
        for name, weights in {"before": plain, "after": out / "repaired.pth"}.items():
            print(f"Seed {seed}, {name}: {scores(weights, folder, true_contexts)}")

    found = pd.read_csv(out / "contexts.csv", index_col="path").context
    print("Contexts", pd.crosstab(found, true_contexts), sep="\n")


if __name__ == "__main__":
    main()
