"""Recipes, the one training loop, evaluation, and LLB's token cache."""

from nbsupport.recombine.studies import get_arms
from nbsupport.train.backbones import prepare_backbone
from nbsupport.train.classifiers import new_classifier, train_classifier, with_new_head
from nbsupport.train.execution import Execution
from nbsupport.train.llb_training import load_branches, new_branches, train_llb
from nbsupport.train.recipes import get_recipe
from nbsupport.train.samples import training_data

__all__ = [
    "Execution",
    "get_arms",
    "get_recipe",
    "load_branches",
    "new_branches",
    "new_classifier",
    "prepare_backbone",
    "train_classifier",
    "train_llb",
    "training_data",
    "with_new_head",
]
