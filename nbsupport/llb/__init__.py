"""LLB's branch, its loss, and its answer without some patches."""

from nbsupport.llb.branch import Branch, get_branches

__all__ = ["Branch", "get_branches"]
