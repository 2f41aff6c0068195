"""Any classifier in, one ``Classifier`` out, and back to disk. Start at ``loading.py``."""

from nbsupport.models.checkpoints import save_model
from nbsupport.models.classifier import Classifier
from nbsupport.models.llb_model import LLB
from nbsupport.models.loading import load_classifier
from nbsupport.models.repairs import in_order, knows_classes
from nbsupport.models.weight_files import with_keys_of

__all__ = ["LLB", "Classifier", "in_order", "knows_classes", "load_classifier", "save_model", "with_keys_of"]
