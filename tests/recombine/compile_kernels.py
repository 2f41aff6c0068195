"""Compiles every variant of the renderer's kernels to machine code, which takes no GPU, and prints its target."""

import re

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nbsupport.recombine import gpu_kernels as kernels
from nbsupport.recombine.gpu_render import BLOCKS

TYPES = {"lines": "*fp32", "places": "*i64", "flags": "*i32", "scratch": "*fp16", "size": "i32"}
TYPES |= dict.fromkeys(["source", "images", "masks"], "*u8")
VARIANTS = [(kernels.across, {"LAYER": layer}) for layer in range(4)]
VARIANTS += [(kernels.down_and_blend, {"WITH_MASKS": masks}) for masks in (False, True)]

for architecture in (80, 90):
    for kernel, constants in VARIANTS:
        constants |= dict(zip(["ROWS", "COLUMNS"], BLOCKS["cuda"], strict=True))
        signature = {name: TYPES.get(name, "constexpr") for name in kernel.arg_names}
        compiled = triton.compile(ASTSource(kernel, signature, constants), GPUTarget("cuda", architecture, 32))
        assert compiled.asm["cubin"]
        print(re.search(r"\.target (\w+)", compiled.asm["ptx"])[1])
