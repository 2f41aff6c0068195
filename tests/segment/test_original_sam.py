"""``segment-anything`` against the transformers port, on the real ViT-B weights."""

import re
import sys

import numpy as np
import pytest
import torch
from skimage import data
from test_segment import CPU

from nbsupport import InputError
from nbsupport.segment.candidates import iou
from nbsupport.segment.infills import OriginalLama
from nbsupport.segment.networks import OriginalSam, Sam
from nbsupport.segment.settings import resolve

# From the port's names back to the authors'.
RENAMED = [
    (r"^vision_encoder\.layers", "image_encoder.blocks"),
    (r"^vision_encoder", "image_encoder"),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"neck\.conv1", "neck.0"),
    (r"neck\.layer_norm1", "neck.1"),
    (r"neck\.conv2", "neck.2"),
    (r"neck\.layer_norm2", "neck.3"),
    (r"mask_embed\.conv1", "mask_downscaling.0"),
    (r"mask_embed\.layer_norm1", "mask_downscaling.1"),
    (r"mask_embed\.conv2", "mask_downscaling.3"),
    (r"mask_embed\.layer_norm2", "mask_downscaling.4"),
    (r"mask_embed\.conv3", "mask_downscaling.6"),
    (r"point_embed\.(\d)", r"point_embeddings.\1"),
    (r".*positional_embedding", "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix"),
    (r"upscale_conv1", "output_upscaling.0"),
    (r"upscale_layer_norm", "output_upscaling.1"),
    (r"upscale_conv2", "output_upscaling.3"),
    (r"(mlps\.\d|head)\.layers\.0", r"\1.layers.1"),
    (r"\.proj_in", ".layers.0"),
    (r"\.proj_out", ".layers.2"),
    (r"layer_norm", "norm"),
]


@pytest.mark.slow
@torch.inference_mode()
def test_equal_masks_on_the_real_weights(tmp_path):
    port, state = Sam(resolve("lama", {}), CPU), {}
    for name, tensor in port.model.state_dict().items():
        for pattern, replacement in RENAMED:
            name = re.sub(pattern, replacement, name)
        state[name] = tensor
    torch.save(state, tmp_path / "sam.pth")
    settings = resolve("lama", {"segmenter": "segment_anything", "segmenter_weights": str(tmp_path / "sam.pth")})
    original, boxes, found = OriginalSam(settings, CPU), np.array([[170, 15, 410, 300.0]]), []
    for sam in (port, original):
        embedded, embed = [], sam._embed
        sam._embed = lambda pixels, kept=embedded, embed=embed: kept or kept.extend(embed(pixels)) or kept
        for sam.rule in ("union", "best"):
            found.append(sam([data.coffee()], [boxes])[0][0])
    assert iou(found[0], found[2]) > 0.999 and iou(found[1], found[3]) > 0.999
    assert found[0][170, 250] and not found[0][20, 20]


def test_a_missing_checkpoint_or_extra_says_what_to_do(monkeypatch):
    with pytest.raises(InputError, match="sam_vit_b_01ec64.pth.*segmenter_weights"):
        OriginalSam(resolve("fast", {"segmenter": "segment_anything"}), CPU)
    monkeypatch.setitem(sys.modules, "simple_lama_inpainting", None)
    with pytest.raises(InputError, match=r"pip install '\.\[original\]'"):
        OriginalLama(CPU)
