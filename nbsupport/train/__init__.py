"""Recipes, the one training loop, evaluation, and LLB's token cache."""

from nbsupport.recombine.studies import get_arms
from nbsupport.train.backbones import prepare_backbone
from nbsupport.train.branches import load_branches, new_branches
from nbsupport.train.classifiers import train_classifier
from nbsupport.train.execution import Execution
from nbsupport.train.heads import scene_features, with_fitted_head
from nbsupport.train.llb_training import train_llb
from nbsupport.train.recipes import Recipe, get_recipe
from nbsupport.train.samples import training_data
from nbsupport.train.start_models import new_classifier, with_new_head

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
