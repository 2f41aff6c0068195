"""The shape and loss of a branch, and the variants that the paper compares. This file needs no PyTorch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field

from nbsupport.plumbing.checks import BatchSize, Checked, Count, Natural, NonNegative, Positive, checked, with_changes
from nbsupport.plumbing.errors import InputError, unknown_name

ABLATIONS: dict[str, dict[str, Any]] = {
    "no_disconnection": {"disconnect": False},
    "no_diversity": {"diversity": 0},
    "with_positions": {"positions": True},
    "second_head": {},  # no branch, but a perceptron of its size
}
SWEPT = ("tap", "objects", "blocks")
_SweptValues = Annotated[list[int], Field(max_length=100)]


@dataclass(frozen=True, kw_only=True)
class BranchSettings(Checked):
    tap: Count | None = None  # the backbone block that is read, from 1; by default the second last
    objects: Annotated[int, Field(ge=1, le=65_536)] = 2048  # O
    blocks: Annotated[int, Field(ge=1, le=64)] = 6  # L_N, the entry blocks included
    entry_blocks: Natural = 1  # before the objects: 1 as in the authors' code, 0 as in their paper
    temperature: Positive = 0.1
    diversity: NonNegative = 0.5  # lambda, the weight of the entropy term
    entropy_group: BatchSize = 128  # the images over which object usage is averaged: one of the authors' GPUs
    disconnect: bool = True
    positions: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.entry_blocks >= self.blocks:
            raise InputError(
                f"blocks is {self.blocks} and entry_blocks {self.entry_blocks}, but one block at least must come after "
                "the objects. Raise blocks, or lower entry_blocks."
            )

    def for_depth(self, depth: int) -> "BranchSettings":
        """Returns the settings with the tap filled in, for a backbone of so many blocks."""
        if self.tap is not None and self.tap > depth:
            raise InputError(f"tap is {self.tap}, but the backbone has only {depth} blocks.")
        return replace(self, tap=self.tap or max(depth - 1, 1))


def get_branches(
    ablations: Sequence[str] = (), sweeps: Mapping[str, Sequence[int]] | None = None, **changes: Any
) -> dict[str, BranchSettings]:
    """Returns the settings of ``llb``, with ``changes``, and of its ablations and sweeps, such as ``objects_256``."""
    base = with_changes(BranchSettings(), changes)
    branches = {"llb": base}
    for name in ablations:
        if name not in ABLATIONS:
            raise unknown_name("ablation", name, ABLATIONS)
        branches[name] = replace(base, **ABLATIONS[name])
    for setting, values in checked("sweeps", sweeps or {}, dict[str, _SweptValues]).items():
        if setting not in SWEPT:
            raise unknown_name("sweep", setting, SWEPT)
        for value in values:
            if value != getattr(base, setting):
                branches[f"{setting}_{value}"] = with_changes(base, {setting: value})
    return branches
