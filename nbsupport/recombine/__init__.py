"""Settings to plan to pixels, and the data set."""

from nbsupport.recombine.dataset import RecombinedDataset
from nbsupport.recombine.plan import Paste, Plan
from nbsupport.recombine.settings import Recombination
from nbsupport.recombine.studies import get_studies

__all__ = ["Paste", "Plan", "Recombination", "RecombinedDataset", "get_studies"]
