"""LLB's branch and its loss."""

from nbsupport.llb.branch import Branch
from nbsupport.llb.settings import get_branches

__all__ = ["Branch", "get_branches"]
