"""Attentive Eraser on a tiny random model of SDXL's shape."""

import logging

import diffusers
import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from scenes import store_of
from skimage import data
from test_segment import CPU

from nbsupport import InputError
from nbsupport.segment import infills
from nbsupport.segment.candidates import grow
from nbsupport.segment.infills import AttentiveEraser, Redirected, redirected_layers, removal_guidance
from nbsupport.segment.settings import resolve

PHOTO = data.coffee()[::5, ::5].copy()
MASK = np.zeros(PHOTO.shape[:2], bool)
MASK[25:45, 30:60] = True
HOLE = grow(MASK, 18 / 512)
SDXL = {
    "down_block_types": ["DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"],
    "up_block_types": ["CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"],
    "block_out_channels": [8, 8, 8],
    "norm_num_groups": 2,
    "attention_head_dim": 2,
    "cross_attention_dim": 16,
    "use_linear_projection": True,
    "sample_size": 16,
}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdxl")
    torch.manual_seed(0)
    conditioning = {"addition_time_embed_dim": 2, "projection_class_embeddings_input_dim": 6 * 2 + 8}
    unet = diffusers.UNet2DConditionModel(**SDXL, **conditioning, addition_embed_type="text_time", layers_per_block=1)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = diffusers.AutoencoderKL(**blocks, block_out_channels=[8, 8], norm_num_groups=2)
    sizes = {"hidden_size": 8, "projection_dim": 8, "intermediate_size": 8, "vocab_size": 3}
    text = hf.CLIPTextConfig(**sizes, num_hidden_layers=2, num_attention_heads=1, bos_token_id=0, eos_token_id=1)
    tokenizer = hf.CLIPTokenizer({"<|startoftext|>": 0, "<|endoftext|>": 1, "!": 2}, [], model_max_length=8)
    encoders = hf.CLIPTextModel(text), hf.CLIPTextModelWithProjection(text)
    scheduler = diffusers.EulerDiscreteScheduler()
    diffusers.StableDiffusionXLPipeline(vae, *encoders, tokenizer, tokenizer, unet, scheduler).save_pretrained(folder)
    return str(folder)


@pytest.fixture
def eraser(weights, monkeypatch):
    monkeypatch.setattr(infills, "STEPS", 5)
    return AttentiveEraser(resolve("paper", {"infill_weights": weights}), CPU)


@torch.no_grad()
def test_no_attention_reaches_the_hole(eraser):
    layer, hole = redirected_layers(eraser.pipeline.unet)[0], torch.zeros(32, 32, dtype=torch.bool)
    hole[9:20, 3:9] = True  # it touches rows 1 and 2, and columns 0 and 1, of a 4 x 4 grid
    inside, tokens = torch.zeros(4, 4, dtype=torch.bool), torch.randn(1, 16, 8)
    inside[1:3, :2] = True
    inside, ours = inside.flatten(), Redirected(hole, 0.3)
    assert torch.equal(ours(layer, tokens)[:, ~inside], ours(layer, tokens + 5 * inside[:, None])[:, ~inside])
    query, key, value = (layer.head_to_batch_dim(part(tokens)) for part in (layer.to_q, layer.to_k, layer.to_v))
    logits = (query @ key.mT * layer.scale * torch.where(inside, 0.3, 1)[:, None]).masked_fill(inside, -torch.inf)
    torch.testing.assert_close(
        ours(layer, tokens), layer.to_out[0](layer.batch_to_head_dim(logits.softmax(-1) @ value))
    )
    torch.testing.assert_close(Redirected(hole & False, 0.3)(layer, tokens), layer(tokens))


@torch.no_grad()
def test_sdxls_layers_34_to_69_are_redirected_and_suppression_ends_after_step_9(monkeypatch):
    unet = diffusers.UNet2DConditionModel(**SDXL, transformer_layers_per_block=[1, 2, 10])
    order, used = [], []
    for name, module in unet.named_modules():
        if name.endswith("attn1"):
            module.register_forward_hook(lambda module, *_: order.append(module))
    inputs = torch.randn(1, 4, 8, 8), 1, torch.randn(1, 2, 16)
    unet(*inputs)
    assert order[34:70] == redirected_layers(unet) and len(order) == 70
    attend = Redirected.__call__

    def noting(self, attention, hidden_states, **unused):
        used.append(self.suppression)
        return attend(self, attention, hidden_states)

    monkeypatch.setattr(Redirected, "__call__", noting)
    with removal_guidance(unet, torch.eye(8, dtype=torch.bool), 9):
        for _ in range(11):
            unet(*inputs, return_dict=False)
    assert used[::36] == [0.3] * 10 + [1]


def test_guidance_0_is_plain_denoising(eraser):
    image, region = Image.fromarray(PHOTO).resize((32, 32)), np.pad(np.ones((8, 8), bool), 12)
    how = {
        "num_inference_steps": 5,
        "strength": 0.8,
        "guidance_scale": 1,
        "generator": torch.Generator().manual_seed(3),
    }
    guided = eraser._denoise(image, region, 3)
    plain = eraser.pipeline("", image=image, mask_image=Image.fromarray(region), **how).images[0]
    eraser.guidance = 0
    assert eraser._denoise(image, region, 3).tobytes() == plain.tobytes() != guided.tobytes()


def test_only_the_blend_changes_and_the_object_is_never_read(eraser):
    filled, far = eraser(PHOTO, HOLE, MASK), ~grow(HOLE, 4 * 10 / 512)
    assert np.array_equal(filled[far], PHOTO[far]) and far.mean() > 0.5
    assert np.array_equal(filled, eraser(np.where(MASK[..., None], 255 - PHOTO, PHOTO), HOLE, MASK))
    assert eraser(PHOTO, HOLE | True, MASK | True).std() > 0


def test_the_preset_is_seeded_per_photo(weights, eraser, tmp_path):
    def backgrounds(folder, names, **changes):
        scenes = {name: (np.roll(PHOTO, 9 * len(name), 0), MASK) for name in names}
        store = store_of(tmp_path / folder, scenes, preset="paper", infill_weights=weights, **changes)
        return [scene.background.tobytes() for scene in store]

    alone = backgrounds("alone", ["cup/last"])
    assert backgrounds("both", ["cup/a", "cup/last"])[1:] == alone != backgrounds("other", ["cup/last"], infill_seed=1)
    with pytest.raises(InputError, match="infill_seed was 0, now 1"):
        backgrounds("alone", ["cup/last"], infill_seed=1)


def test_a_photo_logs_nothing(eraser, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("diffusers"), "propagate", True)
    eraser(PHOTO, HOLE, MASK)
    assert caplog.messages == []


def test_redirection_never_waits_for_the_device(eraser):
    """The meta device has no values, so whatever would bring one to the host fails on it."""
    layer = redirected_layers(eraser.pipeline.unet)[0].to("meta")
    tokens = torch.empty(1, 16, 8, device="meta")
    assert Redirected(torch.eye(32, dtype=torch.bool), 0.3)(layer, tokens).shape == tokens.shape


def test_the_float16_files_are_taken(eraser, tmp_path, monkeypatch):
    eraser.pipeline.save_pretrained(tmp_path, variant="fp16")
    from_half_files = AttentiveEraser(resolve("paper", {"infill_weights": str(tmp_path)}), CPU)
    assert np.array_equal(from_half_files(PHOTO, HOLE, MASK), eraser(PHOTO, HOLE, MASK))
    asked = {}
    pipeline = diffusers.StableDiffusionXLInpaintPipeline
    monkeypatch.setattr(pipeline, "from_pretrained", lambda name, **how: asked.update(how) or eraser.pipeline)
    AttentiveEraser(resolve("paper", {}), CPU)
    assert asked["variant"] == "fp16"


def test_missing_weights_say_what_to_do(tmp_path):
    with pytest.raises(InputError, match="Cannot load the weights.*infill_weights"):
        AttentiveEraser(resolve("paper", {"infill_weights": str(tmp_path)}), CPU)
