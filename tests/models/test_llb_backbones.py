"""Every kind of backbone gives its own implementation's logits, and a checkpoint finds its backbone again."""

import argparse
import shutil

import pytest
import torch
import torchvision
import transformers as hf
import vits
from PIL import Image
from safetensors.torch import load_file
from skimage import data
from torch.testing import assert_close
from vits import BRANCH, shaken, tiny_vit

from nbsupport import LLB, InputError, load_classifier, open_photos
from nbsupport.models.checkpoints import save_checkpoint, save_model
from nbsupport.train import get_recipe, prepare_backbone

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def through_llb(backbone, images=IMAGES):
    return LLB(backbone, alpha=1, **BRANCH)(images)


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "deit_tiny_distilled_patch16_224"},
        {"name": "deit3_small_patch16_224"},
        {"reg_tokens": 2},
        {"class_token": False, "global_pool": "avg"},
    ],
    ids=str,
)
def test_timm_vits(arguments):
    backbone = tiny_vit(**arguments)
    assert_close(through_llb(backbone), backbone(IMAGES).log_softmax(1))


@pytest.mark.parametrize("qkv_bias", [True, False])
def test_a_hugging_face_vit(qkv_bias):
    shape = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 50}
    config = hf.ViTConfig(image_size=32, patch_size=8, qkv_bias=qkv_bias, **shape)
    network = shaken(hf.ViTForImageClassification(config)).eval()
    backbone = load_classifier(network, classes="ab", size=32, mean=0, std=1)
    assert_close(through_llb(backbone), network(IMAGES).logits.log_softmax(1))


@pytest.mark.slow
@torch.no_grad()
def test_the_real_hugging_face_vit():
    name, photo = "google/vit-base-patch16-224", Image.fromarray(data.coffee())
    backbone = load_classifier(name)
    images = backbone.preprocessing(photo)[None] / 255
    theirs = backbone.network(pixel_values=images * 2 - 1).logits
    assert isinstance(backbone.network, hf.ViTForImageClassification)
    assert_close(through_llb(backbone, images), theirs.log_softmax(1), atol=1e-4, rtol=0)
    assert backbone.classes[theirs.argmax()] == "n07920052"  # espresso


def test_a_torchvision_vit_as_swag_is():
    network = shaken(torchvision.models.VisionTransformer(32, 8, 3, 2, 24, 50, num_classes=5)).eval()
    backbone = load_classifier(network, classes="abcde", size=32, mean=(0, 0, 0), std=(1, 1, 1))
    assert_close(through_llb(backbone), network(IMAGES).log_softmax(1))


@pytest.mark.slow
def test_swag_by_name_runs_at_384_px():
    backbone = load_classifier("torchvision:vit_b_16.IMAGENET1K_SWAG_E2E_V1", pretrained=False)
    model = LLB(backbone, objects=4, blocks=2)
    assert (model.preprocessing.size, model.preprocessing.crop_fraction, model.branch.patches) == (384, 1, 576)


def test_a_fine_tuned_mae_file(tmp_path):
    weights = tiny_vit(embed_dim=128, global_pool="avg").network.state_dict()
    torch.save({"model": weights, "args": argparse.Namespace(lr=1)}, tmp_path / "mae.pth")
    backbone = load_classifier(f"mae:{tmp_path / 'mae.pth'}")
    theirs = vits.mae(backbone.normalise(IMAGES), weights, depth=3)
    assert_close(through_llb(backbone), theirs.log_softmax(1), atol=1e-4, rtol=0)
    assert backbone.preprocessing.mean == (0.485, 0.456, 0.406)


def test_a_moco_file_gives_its_query_encoders_features(tmp_path):
    network = torchvision.models.resnet50().eval()
    network.fc = torch.nn.Identity()
    weights = {f"module.encoder_q.{name}": tensor for name, tensor in network.state_dict().items()}
    weights |= {"module.encoder_q.fc.0.weight": torch.ones(2, 2), "module.queue": torch.ones(2)}
    torch.save({"state_dict": weights, "epoch": 800}, tmp_path / "moco.pth.tar")
    model = load_classifier(f"moco:{tmp_path / 'moco.pth.tar'}")
    assert_close(model(IMAGES), network(model.normalise(IMAGES)))
    with pytest.raises(InputError, match="not an MAE checkpoint"):
        load_classifier(f"mae:{tmp_path / 'moco.pth.tar'}")


def test_a_cnn_is_no_backbone():
    with pytest.raises(InputError, match="needs a ViT"):
        LLB(load_classifier("small_cnn", pretrained=False))


@pytest.fixture
def saved(tmp_path):
    save_checkpoint(tiny_vit(), tmp_path / "out/vit/model.safetensors", {})
    model = LLB(load_classifier(tmp_path / "out/vit"), alpha=0.3, **BRANCH)
    save_checkpoint(model, tmp_path / "out/llb/model.safetensors", {})
    return model


def test_a_checkpoint_holds_only_the_branch_and_moves_with_or_without_its_backbone(saved, tmp_path):
    assert all(name.startswith("branch.") for name in load_file(tmp_path / "out/llb/model.safetensors"))
    shutil.copy(tmp_path / "out/llb/model.safetensors", tmp_path / "alone.safetensors")
    assert torch.equal(load_classifier(tmp_path / "alone.safetensors")(IMAGES), saved(IMAGES))
    (tmp_path / "out").rename(tmp_path / "moved")
    assert torch.equal(load_classifier(tmp_path / "moved/llb")(IMAGES), saved(IMAGES))


def test_a_changed_or_missing_backbone_is_named(saved, tmp_path):
    save_checkpoint(shaken(tiny_vit(), seed=1), tmp_path / "out/vit/model.safetensors", {})
    with pytest.raises(InputError, match="vit/model.safetensors has changed"):
        load_classifier(tmp_path / "out/llb")
    shutil.rmtree(tmp_path / "out/vit")
    with pytest.raises(InputError, match="holds a branch for the backbone .*vit/model.safetensors"):
        load_classifier(tmp_path / "out/llb")


def test_a_model_that_is_saved_over_its_backbone_keeps_that(tmp_path):
    folder = save_model(tiny_vit(), tmp_path / "model")
    model = LLB(load_classifier(folder), **BRANCH)
    assert torch.equal(load_classifier(save_model(model, folder))(IMAGES), model(IMAGES))


def test_a_backbone_that_cannot_be_had_again_is_saved_too(tmp_path):
    model = LLB(tiny_vit(), **BRANCH)
    save_checkpoint(model, tmp_path / "model.safetensors", {})
    assert torch.equal(load_classifier(tmp_path)(IMAGES), model(IMAGES))


def test_a_head_that_knows_the_classes_is_kept_in_their_order(world_val, tmp_path):
    vit = tiny_vit(["other", *world_val.classes[::-1]])
    assert_close(prepare_backbone(vit, world_val, tmp_path)(IMAGES), vit(IMAGES)[:, 1:].flip(1))


@pytest.mark.parametrize("head", ["auto", "finetune"])
def test_other_classes_get_a_new_head_that_the_checkpoint_keeps(world, world_val, tmp_path, head):
    save_checkpoint(tiny_vit(), tmp_path / "vit/model.safetensors", {})
    vit, photos = load_classifier(tmp_path / "vit"), open_photos(world / "photos")
    recipe = get_recipe("small", epochs=12, batch_size=16)
    backbone = prepare_backbone(vit, photos, tmp_path, head=head, finetuning=recipe, validation=world_val)
    images = torch.stack([backbone.preprocessing(photo) for photo, _ in photos]) / 255
    assert (backbone(images).argmax(1) == torch.tensor(photos.labels)).float().mean() > 0.5
    assert torch.equal(backbone.network.pos_embed, vit.network.pos_embed) == (head == "auto")
    model = LLB(backbone, **BRANCH)
    save_checkpoint(model, tmp_path / "llb.safetensors", {})
    assert not any("backbone" in name for name in load_file(tmp_path / "llb.safetensors"))
    assert torch.equal(load_classifier(tmp_path / "llb.safetensors")(IMAGES), model(IMAGES))
