"""Any classifier in, one ``Classifier`` out, and back to disk. Start at ``loading.py``."""

from nbsupport.models.checkpoints import save_model
from nbsupport.models.classifier import Classifier
from nbsupport.models.llb_model import LLB
from nbsupport.models.loading import load_classifier

__all__ = ["LLB", "Classifier", "load_classifier", "save_model"]
