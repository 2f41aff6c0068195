"""LLB's branch, its loss, and its answer without some patches."""

from typing import TYPE_CHECKING

from nbsupport.plumbing import on_first_use

if TYPE_CHECKING:
    from nbsupport.llb.branch import Branch
    from nbsupport.llb.settings import get_branches

__all__ = ["Branch", "get_branches"]

__getattr__ = on_first_use(__file__)
