"""A classifier with its own preprocessing and class list, from a name or a checkpoint."""

from nbsupport.models.classifier import Classifier
from nbsupport.models.llb_model import LLB
from nbsupport.models.loading import load_classifier
from nbsupport.models.model_folders import save_model

__all__ = ["LLB", "Classifier", "load_classifier", "save_model"]
