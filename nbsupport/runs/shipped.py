"""The parameters of the shipped notebooks, as they were before anyone edited a first cell.

A test holds these defaults equal to those in ``notebooks/``.
"""

from copy import deepcopy
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from nbsupport.plumbing.checks import (
    BatchSize,
    Count,
    Draws,
    Epochs,
    Natural,
    Nodes,
    Processes,
    Share,
    Side,
    Steps,
    Workers,
)
from nbsupport.plumbing.errors import unknown_name
from nbsupport.runs.parameter_types import Parameter

_COMMON = {"output_dir": "outputs/demo", "device": "auto", "processes": 1}
_TRAINING = _COMMON | {
    "data": "synthetic",
    "recipe": "small",
    "epochs": None,
    "steps": None,
    "recipe_changes": {},
    "seeds": [0],
    "groups": None,
    "nodes": 1,
    "precision": "auto",
    "compile_model": None,
    "workers": None,
    "device_batch_size": 256,
    "evaluate_every": 1,
    "tensorboard": False,
    "force": False,
}
_TRAINING_ON_A_STORE = _TRAINING | {"renderer": "cpu", "host_decoding": 0.5, "local_disk": None}
_PRETRAINING = _TRAINING_ON_A_STORE | {
    "model": "small_cnn",
    "model_arguments": {},
    "pretrained": False,
    "recombination": {},
}
_LLB_ANALYSIS = _COMMON | {"data": "synthetic", "experiment": "llb", "model": None, "split": "val"}

DEFAULTS: dict[str, dict[str, Any]] = {
    "00_tour": {"data": "synthetic", "output_dir": "outputs/demo", "steps": 150, "device": "auto"},
    "01_segmentation": {
        **_COMMON,
        "data": "synthetic",
        "masks": None,
        "no_object": [],
        "fornet": None,
        "preset": "careful",
        "segmentation": {},
        "prompts": None,
        "object": None,
        "max_detections": None,
        "splits": ["train", "val"],
        "show_detector": False,
        "evidence_model": "resnet18.a1_in1k",
        "evidence_photos": 200,
        "part": None,
        "batch_size": 4,
        "force": False,
    },
    "02_recombination_ablations": {
        **_PRETRAINING,
        "experiment": "ablation",
        "studies": ["background"],
        "own_studies": {},
        "prompts": None,
    },
    "03_imagenet_training": {
        **_PRETRAINING,
        "experiment": "training",
        "arms": ["plain", "foraug"],
    },
    "04_downstream": {
        **_TRAINING,
        "data": "synthetic-fair",
        "experiment": "downstream",
        "pretraining": "training",
        "models": {},
        "max_photos": None,
        "recipe_changes": {"learning_rate": 0.0003},
    },
    "05_llb": {
        **_TRAINING_ON_A_STORE,
        "experiment": "llb",
        "backbone": None,
        "backbone_experiment": None,
        "backbone_steps": 500,
        "head": "auto",
        "finetuning": {"name": "small"},
        "preprocessing": {},
        "branch": {"objects": 64, "blocks": 3},
        "ablations": [],
        "sweeps": {},
        "alpha": "held_out",
        "holdout": 0.1,
        "recipe": "llb_small",
        "cached_tokens": False,
        "cache_gigabytes": 4.0,
        "max_photos": None,
        "split": "val",
        "arms": ["plain"],
        "device_batch_size": 128,
    },
    "06_tsne_and_centroids": {**_LLB_ANALYSIS, "compare": {}, "class_data": None, "highlight": [], "pairs": 3},
    "07_bias_studies": {
        **_COMMON,
        "experiment": "training",
        "models": {},
        "split": "val",
        "studies": ["background", "focus", "centre", "size"],
        "benchmarks": {},
        "groups": None,
        "max_photos": None,
        "draws": 1,
        "focus_photos": 200,
        "audit_changes": {},
        "batch_size": 32,
        "force": False,
    },
    "08_latent_object_maps": {**_LLB_ANALYSIS, "galleries": 8},
    "09_report": {"output_dir": "outputs/demo", "records": None},
    "10_shortcuts": {
        **_COMMON,
        "data": "synthetic",
        "output_dir": "outputs/shortcuts",
        "object": None,
        "masks": None,
        "groups": None,
        "model": "vit_small_patch16_224.augreg_in21k",
        "size": None,
        "no_object": [],
        "method": "head",
        "max_photos": None,
        "preset": "fast",
        "segmentation": {"segmenter_size": 384},
        "recombination": {},
        "draws": 5,
        "recipe": "finetune",
        "recipe_changes": {},
        "holdout": 0.2,
        "seed": 0,
        "force": False,
    },
}

# Where the default does not tell the type, or not its limits. A name means the same in every notebook.
_HINTS: dict[str, Any] = {
    "ablations": list[str],
    "alpha": Share | Literal["held_out", "validation"],
    "backbone": str,
    "backbone_experiment": str,
    "backbone_steps": Steps,
    "batch_size": BatchSize,
    "benchmarks": dict[str, str],
    "cache_gigabytes": Annotated[float, Field(ge=0)],
    "class_data": str,
    "compare": dict[str, str],
    "compile_model": bool,
    "device": Annotated[str, BeforeValidator(str)],  # a torch.device too
    "device_batch_size": BatchSize,
    "draws": Draws,
    "epochs": Epochs,
    "evaluate_every": Count,
    "evidence_photos": Count,
    "focus_photos": Count,
    "fornet": str,
    "galleries": Annotated[int, Field(ge=1, le=200)],
    "groups": str,
    "highlight": list[str],
    "holdout": Share,
    "host_decoding": Share,
    "local_disk": str,
    "masks": str,
    "max_detections": Count,
    "max_photos": Count,
    "model": str,
    "models": dict[str, str],
    "no_object": list[str],
    "nodes": Nodes,
    "object": str,
    "pairs": Annotated[int, Field(ge=1, le=200)],
    "part": str,
    "processes": Processes,
    "prompts": str,
    "records": str,
    "seeds": Annotated[list[Natural], Field(min_length=1, max_length=1000)],
    "seed": Natural,
    "size": Side,
    "steps": Steps,
    "workers": Workers,
}
_OPTIONAL = ("alpha", "evidence_model", "evidence_photos", "focus_photos", "galleries")  # besides those that are None


def shipped_parameters(notebook: str) -> dict[str, Parameter]:
    """Returns the parameters of the shipped notebook of that name."""
    if notebook not in DEFAULTS:
        raise unknown_name("notebook", notebook, DEFAULTS)
    parameters = {}
    for name, default in deepcopy(DEFAULTS[notebook]).items():
        hint = _HINTS.get(name, Parameter.like(name, default).hint)
        parameters[name] = Parameter(name, default, hint, optional=default is None or name in _OPTIONAL)
    return parameters
