"""Training. Start at ``classifiers``: it hands ``samples`` and a recipe to ``fitting``, which runs the one ``loop``."""

from typing import TYPE_CHECKING

from nbsupport.plumbing import on_first_use

if TYPE_CHECKING:
    from nbsupport.recombine.settings import get_arms
    from nbsupport.train.branches import load_branches, new_branches, train_llb
    from nbsupport.train.classifiers import new_classifier, train_classifier, with_new_head
    from nbsupport.train.heads import prepare_backbone, scene_features, with_fitted_head
    from nbsupport.train.recipes import Execution, Recipe, get_recipe
    from nbsupport.train.samples import training_data

__all__ = [
    "Execution",
    "Recipe",
    "get_arms",
    "get_recipe",
    "load_branches",
    "new_branches",
    "new_classifier",
    "prepare_backbone",
    "scene_features",
    "train_classifier",
    "train_llb",
    "training_data",
    "with_fitted_head",
    "with_new_head",
]

__getattr__ = on_first_use(__file__)
