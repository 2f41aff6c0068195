"""Importing this makes the pretend device the one that the package's ``device="auto"`` picks."""

import sys

import torch
from pretend import DEVICE

from nbsupport.plumbing import devices


def pick_device(name="auto"):
    return DEVICE if name == "auto" else torch.device(name)


for _module in [devices, *(module for name, module in sys.modules.items() if name.startswith("nbsupport."))]:
    if "pick_device" in vars(_module):
        _module.pick_device = pick_device
