"""Random numbers that depend on a few integers alone, and so not on workers, batch size or library versions."""

import hashlib
import random
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def uniforms(count: int, purpose: str, *key: int) -> list[float]:
    """Returns ``count`` draws from [0, 1). Each purpose has its own stream, so one decision never shifts another."""
    stream = hashlib.shake_128(purpose.encode() + struct.pack(f"<{len(key)}q", *key))
    return [word / 2**32 for word in struct.unpack(f"<{count}I", stream.digest(4 * count))]


def derive_seed(purpose: str, *key: int) -> int:
    """Returns a seed of 32 bits for that purpose and key."""
    return int(uniforms(1, purpose, *key)[0] * 2**32)


def reseed(purpose: str, *key: int) -> None:
    """Seeds the global CPU generators that torchvision and timm draw from. Use it inside :func:`seeded`."""
    seed = derive_seed(purpose, *key)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextmanager
def seeded(purpose: str, *key: int) -> Iterator[None]:
    """Seeds those generators, and puts them back afterwards."""
    python_state = random.getstate()
    numpy_state: Any = np.random.get_state()
    torch_state = torch.get_rng_state()
    reseed(purpose, *key)
    try:
        yield
    finally:
        random.setstate(python_state)
        kind, words, position, has_gauss, gauss = numpy_state
        np.random.set_state((kind, words.tolist(), position, has_gauss, gauss))  # ten times as fast as from an array
        torch.set_rng_state(torch_state)
