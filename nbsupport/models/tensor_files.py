"""Tensors and a JSON description in one safetensors file: atomic, checksummed, and free of pickled code."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.files import atomic, check_format


class DamagedFile(InputError):
    """A file of tensors is not as it was written."""


def checksum(tensors: Mapping[str, Tensor]) -> int:
    total = 0
    for name in sorted(tensors):
        if tensors[name].is_meta:  # a model that was built without weights
            continue
        total = zlib.crc32(tensors[name].detach().cpu().reshape(-1).view(torch.uint8).numpy().data, total)
    return total


def write_tensors(path: Path, kind: str, version: int, tensors: Mapping[str, Tensor], about: Mapping[str, Any]) -> None:
    # Copies, because safetensors refuses tensors that share memory or are laid out channels-last.
    copies = {
        name: t.detach().to("cpu", memory_format=torch.contiguous_format, copy=True) for name, t in tensors.items()
    }
    document = {**about, "format": f"nbsupport.{kind}", "version": version, "checksum": checksum(copies)}
    with atomic(path) as temporary:
        temporary.write_bytes(save(copies, metadata={"nbsupport": json.dumps(document)}))


def read_tensors(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            document = json.loads((file.metadata() or {}).get("nbsupport", "null"))
            check_format(document, kind, version, path)
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, ValueError, SafetensorError) as error:
        raise DamagedFile(f"{path} is damaged, or is not an nbsupport {kind.replace('_', ' ')} ({error}).") from error
    if checksum(tensors) != document["checksum"]:
        raise DamagedFile(f"{path} is damaged: its checksum does not match. Restore it from a copy.")
    return tensors, document
