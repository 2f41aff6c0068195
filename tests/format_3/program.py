"""The user's program that made the folder ``project`` beside this file, at commit e3631b9. It runs in that folder."""

import torch

from nbsupport import LLB, Recombination, audit, build_store, open_photos
from nbsupport.train import get_recipe, new_classifier, train_classifier, train_llb

RECIPE = get_recipe("small", epochs=2, size=32, batch_size=4)
VIT = {"embed_dim": 8, "depth": 3, "num_heads": 2, "patch_size": 8}
SHORTCUTS = ["shortcuts", "photos", "--masks", "masks", "--model", "backbone", "--out", "out", "-p", "draws", "2"]


def store(split):
    return build_store(open_photos("photos", split), f"out/stores/{split}", masks="masks")


def start():
    return new_classifier("small_vit", open_photos("photos").classes, RECIPE, **VIT)


def train(name, recombination, on_epoch=None):
    validation = open_photos("photos", "val")
    return train_classifier(start(), store("train"), validation, recombination, RECIPE, name, on_epoch=on_epoch)


def finished(on_epoch=None):
    return train("out/runs/finished", Recombination(), on_epoch)


def unfinished(on_epoch=None):
    return train("out/runs/unfinished", Recombination(background="same"), on_epoch)


def llb(on_epoch=None):
    torch.manual_seed(0)
    model = LLB(start(), objects=4, blocks=2)
    photos, validation = open_photos("photos"), open_photos("photos", "val")
    return train_llb({"llb": model}, photos, validation, RECIPE, "out/runs/llb", on_epoch=on_epoch)


def audited():
    model = {"mine": finished().folder}
    return audit(model, store("val"), ["background"], resamples=100, folder="out/audits/mine").save("out/audits/mine")
