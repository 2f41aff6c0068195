"""Everything that a run needs to continue from the middle of an epoch."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from nbsupport.models.tensor_files import read_tensors, write_tensors
from nbsupport.plumbing.errors import InputError

VERSION = 1
NAME = "resume.safetensors"
_BEFORE = "resume-before.safetensors"  # the state before it, in case the disk damages the last
FILES = (_BEFORE, NAME)


def remove(folder: Path) -> None:
    for name in FILES:
        (folder / name).unlink(missing_ok=True)


@dataclass
class State:
    network: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    step: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)  # the metrics of those that are done
    sums: dict[str, float] = field(default_factory=dict)  # over the steps of the present one

    def save(self, folder: Path) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        optimizer = self.optimizer.state_dict()
        for index, slots in optimizer["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in slots.items()}
        for index, group in enumerate(optimizer["param_groups"]):
            if "step" in group:  # LAMB's count
                tensors[f"group/{index}"] = torch.as_tensor(group["step"])
        about = {"step": self.step, "epochs": self.epochs, "sums": self.sums, "scaler": self.scaler.state_dict()}
        if (folder / NAME).exists():
            (folder / NAME).replace(folder / _BEFORE)
        write_tensors(folder / NAME, "training_state", VERSION, tensors, about)

    def restore(self, folder: Path) -> None:
        """Takes on the last state in ``folder``, if there is one."""
        saved = [folder / name for name in (NAME, _BEFORE) if (folder / name).exists()]
        if not saved:
            return
        try:
            tensors, about = read_tensors(saved[0], "training_state", VERSION)
        except InputError as error:
            consequence = "continues from the state before it" if len(saved) > 1 else "starts again"
            raise InputError(f"{error} If you delete it, the run {consequence}.") from error
        weights = {}
        optimizer: dict[str, Any] = {"state": {}, "param_groups": self.optimizer.state_dict()["param_groups"]}
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for name, tensor in tensors.items():
            part, _, rest = name.partition("/")
            if part == "network":
                weights[rest] = tensor
            elif part == "group":
                optimizer["param_groups"][int(rest)]["step"] = tensor
            else:
                index, slot = rest.split("/")
                # Fused optimisers walk a parameter and its moments in memory order, so their layouts must agree.
                like = parameters[int(index)]
                laid_out = torch.empty_like(like).copy_(tensor) if tensor.shape == like.shape else tensor
                optimizer["state"].setdefault(int(index), {})[slot] = laid_out
        self.network.load_state_dict(weights)
        self.optimizer.load_state_dict(optimizer)
        if about["scaler"]:
            self.scaler.load_state_dict(about["scaler"])
        self.step = about["step"]
        self.epochs = about["epochs"]
        self.sums = about["sums"]
