"""Calls a user's ``edit_plan`` and ``edit_cutout`` with seeded random numbers, and checks what they return."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from nbsupport.identity.user_code import function_name
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.seeds import derive_seed, seeded
from nbsupport.recombine.plan import Key, Paste, Plan
from nbsupport.store.scenes import SceneStore

_WIDEST_FADE = 1000  # pixels


@contextmanager
def generator_for(purpose: str, key: Key) -> Iterator[np.random.Generator]:
    """Yields a generator for one sample. Inside, the global ones that torchvision draws from are seeded too."""
    with seeded(purpose, *key):
        yield np.random.default_rng(derive_seed(f"{purpose} rng", *key))


def checked_plan(edited: Any, before: Plan, edit: Callable[..., Any], store: SceneStore) -> Plan:
    """Returns the edited plan with its paste in whole pixels, or raises an error that says what is wrong with it."""
    fault = _fault_of_plan(edited, before, store)
    if fault:
        raise InputError(f"edit_plan ({function_name(edit)}) {fault}, for {store[before.scene].key}.")
    paste = edited.paste
    if paste is not None:
        paste = replace(
            paste,
            left=int(round(paste.left)),
            top=int(round(paste.top)),
            width=max(int(round(paste.width)), 1),
            height=max(int(round(paste.height)), 1),
            sigma=float(paste.sigma),
        )
    return replace(edited, background=int(edited.background), paste=paste)


def _fault_of_plan(edited: Any, before: Plan, store: SceneStore) -> str:
    if not isinstance(edited, Plan):
        return f"must return a plan, such as dataclasses.replace(plan, ...), but gave {edited!r:.80}"
    if (edited.scene, edited.size) != (before.scene, before.size):
        return "may change neither a plan's scene nor its size"
    if not isinstance(edited.background, Integral) or not 0 <= edited.background < len(store):
        return f"chose the background {edited.background!r}, which is no index of the {len(store):,} scenes"

    if edited.window != before.window:
        left, top, right, bottom = edited.window
        width, height = store.geometry.size(int(edited.background))
        if not (0 <= left < right <= width and 0 <= top < bottom <= height):
            return f"chose the window {edited.window}, which is no part of a background of {width} x {height}"

    paste = edited.paste
    if paste is None:
        return ""
    if not isinstance(paste, Paste) or not math.isfinite(paste.left + paste.top + paste.width + paste.height):
        return f"gave the paste {paste!r:.120}, which is not a Paste of finite numbers"
    if min(paste.width, paste.height) < 0 or not 0 <= paste.sigma <= _WIDEST_FADE:
        return f"gave {paste}, with a negative size, or a sigma that is not from 0 to {_WIDEST_FADE}"
    return ""


def changed_cutout(change: Callable[..., Any], store: SceneStore, scene: int, key: Key) -> np.ndarray:
    """Returns what the user's function makes of a scene's cut-out: uint8 [h, w, 4]."""
    with generator_for("edit_cutout", key) as rng:
        result = change(np.array(store[scene].cutout), rng)
    rgba = np.asarray(result)
    if rgba.dtype != np.uint8 or rgba.ndim != 3 or rgba.shape[2] != 4:
        given = "None" if result is None else f"{rgba.dtype} {list(rgba.shape)}"
        raise InputError(
            f"edit_cutout ({function_name(change)}) must return uint8 [height, width, 4], with alpha last, "
            f"but gave {given} for {store[scene].key}."
        )
    return rgba
