"""What a run trains and on what, as the one training loop and the search for earlier runs need it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from nbsupport.train.samples import Samples

Tensors = Mapping[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Task:
    # What it is
    parts: Mapping[str, Any]  # of its identity, besides the samples, the recipe and the seed
    settings: Mapping[str, Any]  # the same for its record, where people and the report read them
    format_1: Callable[[], Mapping[str, Any]]  # those settings that the first release recorded otherwise
    scored_all: bool = True  # false if validation photos were left out, which that release did not do
    trained_on: np.ndarray  # the checksums of every photo that the trained model will have seen

    # How it trains
    network: nn.Module  # what the optimiser changes
    compilable: nn.Module
    samples: Samples
    prepare: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]  # a batch on the device -> inputs, targets
    losses: Callable[[nn.Module, Tensor, Tensor], dict[str, Tensor]]  # "loss", and anything else to be averaged
    evaluate: Callable[[], dict[str, float]]  # "accuracy", and anything else; every rank calls it
    group: int = 1  # the loss couples this many samples, so they reach the device together
    runs_users_code: bool = False  # which may couple a batch's samples in any way

    # What it leaves in the run's folder
    files: Sequence[str]
    export: Callable[[Path, dict[str, Any]], None]  # writes those files
    read: Callable[[Path], Tensors]  # the weights in one of them, by their names in ``network``
