"""Classifiers from every source get their own preprocessing and classes, and survive a checkpoint."""

import pytest
import timm
import torch
from PIL import Image
from skimage import data
from torchvision import models
from transformers import (
    AutoImageProcessor,
    ConvNextImageProcessor,
    ResNetConfig,
    ResNetForImageClassification,
    ViTImageProcessor,
)

from nbsupport import InputError, load_classifier
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.photos.names import imagenet_lineages

PHOTO = Image.fromarray(data.coffee())


def model_input(model):
    return model.normalise(model.preprocessing(PHOTO) / 255)


def hugging_face_folder(folder, processor):
    labels = dict(enumerate(f"{lineage[0]}, or so" for lineage in imagenet_lineages().values()))
    config = ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label=labels)
    ResNetForImageClassification(config).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def test_timm_weights_bring_their_own_preprocessing():
    model = load_classifier("resnet18.a1_in1k", pretrained=False)
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(model.network))
    torch.testing.assert_close(model_input(model), theirs(PHOTO))
    assert model.classes == list(imagenet_lineages())


def test_torchvision_weights_bring_their_own_preprocessing():
    model = load_classifier("torchvision:mobilenet_v2.IMAGENET1K_V2", pretrained=False)
    torch.testing.assert_close(model_input(model), models.MobileNet_V2_Weights.IMAGENET1K_V2.transforms()(PHOTO))


@pytest.mark.parametrize(
    "processor", [ViTImageProcessor(), ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=0.875)]
)
def test_hugging_face_weights_bring_their_own_preprocessing(tmp_path, processor):
    model = load_classifier(hugging_face_folder(tmp_path, processor))
    theirs = AutoImageProcessor.from_pretrained(tmp_path)(PHOTO, return_tensors="pt").pixel_values[0]
    assert (model_input(model) - theirs).abs().mean() < 0.01
    assert model.classes == list(imagenet_lineages())


@pytest.mark.parametrize("name", ["resnet10t", "torchvision:squeezenet1_1", "folder"])
def test_a_checkpoint_gives_the_same_classifier(tmp_path, name):
    name = hugging_face_folder(tmp_path / "hf", ViTImageProcessor()) if name == "folder" else name
    model = load_classifier(name, pretrained=False)
    save_checkpoint(model, tmp_path / "model.safetensors", {})
    again, images = load_classifier(tmp_path), torch.rand(1, 3, 64, 64)
    assert torch.equal(model(images), again(images))
    assert (again.classes, again.preprocessing) == (model.classes, model.preprocessing)


def test_a_damaged_checkpoint_is_named(tmp_path):
    path = tmp_path / "model.safetensors"
    save_checkpoint(load_classifier("small_cnn", pretrained=False, classes=["a", "b"]), path, {})
    whole = path.read_bytes()
    for content in (whole[:-9], whole[:-1] + bytes([whole[-1] ^ 1])):
        path.write_bytes(content)
        with pytest.raises(InputError, match="model.safetensors is damaged"):
            load_classifier(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("torchvision:resnet5", "Did you mean 'resnet50'"),
        ("torchvision:resnet50.V9", "IMAGENET1K_V2"),
        ("resnet50.nonsense", "lists the tags"),
        ("runs/gone/model.safetensors", "no checkpoint at"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        load_classifier(name)
