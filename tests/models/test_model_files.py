"""Files and folders of other tools give the logits that they gave there, and none of their code is run."""

import json
import re
from argparse import Namespace
from collections import defaultdict
from enum import Enum
from functools import partial
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from safetensors.torch import save_file
from skimage import data
from torch import nn
from torchvision import models

from nbsupport import InputError, load_classifier
from nbsupport.models.checkpoints import save_checkpoint

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
STATED = {"classes": ["a", "b"], "size": 32, "mean": 0.4, "std": 0.2}


class Config(dict):
    """Lightning keeps its hyperparameters in such a class."""


class Stage(Enum):
    TRAIN = 1


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.fixture(scope="module")
def network():
    return timm.create_model("test_resnet", num_classes=2, zero_init_last=False).eval()


def behind(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


def assert_logits(model, network):
    output = network.eval()((IMAGES - 0.4) / 0.2)
    torch.testing.assert_close(model(IMAGES), getattr(output, "logits", output))


SETTINGS = {
    "args": Namespace(data=Path("photos"), rate=np.float64(0.1)),
    "hyper_parameters": Config(optimizer=partial(torch.optim.SGD, lr=0.1), steps={Stage.TRAIN: range(3)}),
    "history": defaultdict(list, loss=[np.ones(2)]),
    "best": torch.tensor(0.9),
    "optimizer": {"state": {0: {"momentum": torch.ones(2)}}},
}
WRAPPERS = {
    "bare.pt": lambda weights: weights,
    "parallel.pth.tar": lambda weights: {"state_dict": behind("module.", weights), **SETTINGS},
    "lightning.ckpt": lambda weights: {"state_dict": behind("net._orig_mod.", weights), **SETTINGS},
    "nested": lambda weights: {"best": {"any name": behind("module.model.", weights)}},
    "old.pth": lambda weights: {name: tensor for name, tensor in weights.items() if "batches_tracked" not in name},
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", WRAPPERS)
def test_weights_are_found_wherever_they_were_put(tmp_path, network, name):
    torch.save(WRAPPERS[name](network.state_dict()), tmp_path / name)
    assert_logits(load_classifier(tmp_path / name, architecture="test_resnet", **STATED), network)
    with pytest.raises(InputError, match="not one of our checkpoints.*architecture="):
        load_classifier(tmp_path / name)


def test_safetensors_and_the_format_before_zip_are_read(tmp_path, network):
    save_file(network.state_dict(), tmp_path / "model.safetensors")
    old = {"model": network.state_dict(), **SETTINGS}
    torch.save(old, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    for name in ("model.safetensors", "old.pth"):
        assert_logits(load_classifier(tmp_path / name, architecture="test_resnet", **STATED), network)


def test_a_doubt_about_which_weights_is_settled_by_entry(tmp_path, network, capsys):
    weights, path = network.state_dict(), tmp_path / "last.ckpt"
    zeros = {name: 0 * tensor for name, tensor in weights.items()}
    load = partial(load_classifier, path, architecture="test_resnet", **STATED)
    torch.save({"ema": zeros, "best": weights, "last": behind("net.", weights) | {"loss.weight": torch.ones(2)}}, path)
    assert_logits(load(), network)
    assert "entry='ema/'" in capsys.readouterr().out and not load(entry="ema/")(IMAGES).any()
    for content, cause, entry in [
        ({"student": zeros, "teacher": weights}, "several sets of weights: student/, teacher/", "teacher/"),
        (behind("a.", zeros) | behind("b.", weights), "several sets of weights: a., b.", "b."),
        (behind("net.", weights) | {"head.weight": torch.ones(2, 2)}, "head.weight beside.*entry='net.'", "net."),
    ]:
        torch.save(content, path)
        with pytest.raises(InputError, match=cause):
            load()
        assert_logits(load(entry=entry), network)


def test_only_imagenets_normalisation_or_a_named_one_is_assumed(tmp_path, network):
    load = partial(load_classifier, tmp_path / "a.pth", classes=["a", "b"])
    torch.save(network.state_dict(), tmp_path / "a.pth")
    with pytest.raises(InputError, match=r"Give both mean and std.*has \(0.5"):
        load(architecture="test_resnet")
    with pytest.warns(UserWarning, match=r"usual size=160, crop_fraction=0.95, .* mean=\(0.5"):
        load(architecture="test_resnet.r160_in1k")
    torch.save(models.resnet18(num_classes=2).state_dict(), tmp_path / "a.pth")
    with pytest.warns(UserWarning, match=r"mean=\(0.485"):
        load(architecture="resnet18")
    with pytest.raises(InputError, match="Give both mean and std"):
        load(architecture="resnet18", mean=0.5)


def test_an_inception_that_fits_both_libraries_is_refused_until_one_is_named(tmp_path):
    torch.save(models.Inception3(2, aux_logits=False, init_weights=False).state_dict(), tmp_path / "a.pth")
    with pytest.raises(InputError, match="transform_input.*inception_v3.tv_in1k"):
        load_classifier(tmp_path / "a.pth", architecture="inception_v3", **STATED)
    assert load_classifier(tmp_path / "a.pth", architecture="inception_v3.tv_in1k", **STATED).classes == ["a", "b"]


@pytest.mark.parametrize("padding", [{"crop_mode": "border"}, {"crop_pct": 1.15}])
def test_timms_padding_is_refused_until_a_crop_is_given(tmp_path, padding):
    network = timm.create_model("test_resnet", num_classes=2, pretrained_cfg_overlay=padding)
    timm.models.save_for_hf(network, tmp_path)
    with pytest.raises(InputError, match="pads .* with a border.*squash=True"):
        load_classifier(tmp_path)
    assert load_classifier(tmp_path, squash=True).preprocessing.squash


def test_torchvisions_model_is_taken_where_timms_does_not_fit(tmp_path):
    network = models.efficientnet_b0(num_classes=2)  # timm has another of this name
    nn.init.normal_(network.classifier[1].bias)
    torch.save(network.state_dict(), tmp_path / "b0.pth")
    model = load_classifier(tmp_path / "b0.pth", architecture="efficientnet_b0", **STATED)
    save_checkpoint(model, tmp_path / "model.safetensors", {})
    assert_logits(load_classifier(tmp_path), network)


def test_one_logit_and_one_channel_are_read_from_the_weights(tmp_path):
    network, grey = timm.create_model("test_resnet", num_classes=1, in_chans=1).eval(), IMAGES[:, :1]
    torch.save(network.state_dict(), tmp_path / "binary.pth")
    model = load_classifier(tmp_path / "binary.pth", architecture="test_resnet", **STATED)
    torch.testing.assert_close(
        model(grey.expand(-1, 3, -1, -1)).softmax(1)[:, 1:], network((grey - 0.4) / 0.2).sigmoid()
    )


def test_weights_that_do_not_fit_are_refused_until_their_network_is_given(tmp_path, network):
    def build():
        own = timm.create_model("test_resnet")
        own.fc = nn.Sequential(nn.Dropout(), nn.Linear(own.num_features, 2))
        return own

    own, path = build(), tmp_path / "own.pth"
    torch.save(behind("module.", own.state_dict()), path)
    with pytest.raises(InputError, match="lacks fc.bias, fc.weight, and also has fc.1.bias.*architecture=that_module"):
        load_classifier(path, architecture="test_resnet", **STATED)
    assert_logits(load_classifier(path, architecture=build(), **STATED), own)

    torch.save(network.state_dict() | {"layer4.1.conv1.weight": torch.ones(1)}, path)  # as a deeper ResNet has
    with pytest.raises(InputError, match="also has layer4.1.conv1.weight"):
        load_classifier(path, architecture="test_resnet", **STATED)
    torch.save(network.state_dict(), path)
    with pytest.raises(InputError, match="3 classes were named, but test_resnet has 2"):
        load_classifier(path, architecture="test_resnet", **STATED | {"classes": ["a", "b", "c"]})
    with pytest.raises(InputError, match="does not name its classes"):
        load_classifier(path, architecture="test_resnet")


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_in_a_file_is_run(tmp_path, network, zipped):
    path = tmp_path / "model.pth"
    content = {"model": network.state_dict(), "note": Trap(tmp_path / "sprung")}
    torch.save(content, path, _use_new_zipfile_serialization=zipped)
    assert_logits(load_classifier(path, architecture="test_resnet", **STATED), network)
    assert not (tmp_path / "sprung").exists()
    torch.load(path, weights_only=False)["note"].close()
    assert (tmp_path / "sprung").exists()

    for write, message in [
        (lambda: torch.save(network, path), "whole pickled model"),
        (lambda: torch.jit.script(nn.Linear(2, 2)).save(path), "TorchScript"),
        (lambda: path.write_text("<html>Sign in</html>"), "no file of weights"),
        (lambda: ZipFile(path, "w").close(), "is an archive"),
        (lambda: path.write_bytes(b""), "Is it a whole file"),
    ]:
        write()
        with pytest.raises(InputError, match=message):
            load_classifier(path, architecture="test_resnet", **STATED)


@pytest.mark.parametrize("file", ["pyproject.toml", "nbsupport/plumbing/devices.py"])
def test_no_pytorch_is_allowed_or_advised_that_runs_a_files_code(file):
    versions = re.findall(r"\btorch[>=]=(\d+)\.(\d+)", (Path(__file__).parents[2] / file).read_text())
    assert min((int(major), int(minor)) for major, minor in versions) >= (2, 10)


@pytest.mark.parametrize("prefix", ["", "local-dir:"])
def test_a_timm_folder_brings_its_arguments_classes_and_preprocessing(tmp_path, prefix):
    arguments = {"depth": 1, "img_size": 32}
    network = timm.create_model("test_vit", num_classes=2, **arguments)
    network.pretrained_cfg |= {"mean": [0.4] * 3, "std": [0.2] * 3, "input_size": [3, 32, 32]}
    timm.models.save_for_hf(network, tmp_path / "timm", {"label_names": {1: "b", 0: "a"}}, arguments)
    save_checkpoint(load_classifier(f"{prefix}{tmp_path / 'timm'}"), tmp_path / "model.safetensors", {})
    assert_logits(model := load_classifier(tmp_path), network)
    assert (model.classes, model.preprocessing.size) == (["a", "b"], 32)


def saved_resnet(folder, channels=3):
    config = transformers.ResNetConfig(num_channels=channels, embedding_size=8, hidden_sizes=[8], depths=[1])
    (network := transformers.ResNetForImageClassification(config).eval()).save_pretrained(folder)
    return network


SQUARE = {"height": 64, "width": 64}
PROCESSORS = {
    "blue first": ("MobileViT", {"size": {"shortest_edge": 72}, "crop_size": SQUARE}),
    "not rescaled": (
        "ViT",
        {"size": SQUARE, "do_rescale": False, "image_mean": [120, 110, 100], "image_std": [50] * 3},
    ),
    "another scale": ("ViT", {"size": SQUARE, "rescale_factor": 1 / 127.5, "do_normalize": False}),
    "normalised twice": ("EfficientNet", {"size": SQUARE, "rescale_offset": True, "include_top": True}),
    "cropped when large": ("PoolFormer", {"size": {"shortest_edge": 384}, "crop_size": {"height": 384, "width": 384}}),
    "grey": ("ViT", {"size": SQUARE, "image_mean": [0.3], "image_std": [0.2]}),
}


@pytest.mark.parametrize("name", PROCESSORS)
def test_a_processors_rules_are_followed(tmp_path, name):
    kind, settings = PROCESSORS[name]
    (processor := getattr(transformers, f"{kind}ImageProcessor")(**settings)).save_pretrained(tmp_path)
    saved_resnet(tmp_path, channels=1 if name == "grey" else 3)
    model, photo = load_classifier(tmp_path), Image.fromarray(data.coffee()[:, :400]).resize((20, 20))
    ours = model.adapter.output(nn.Identity(), model.normalise(model.preprocessing(photo)[None] / 255))
    theirs = processor(photo.convert("L") if name == "grey" else photo, return_tensors="pt").pixel_values
    assert ours.shape == theirs.shape and (ours - theirs).abs().mean() < 0.02 * theirs.std()


def test_a_crop_that_cannot_be_followed_is_refused_until_one_is_given(tmp_path):
    saved_resnet(tmp_path)
    transformers.ViTImageProcessor(size={"height": 32, "width": 48}).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not square"):
        load_classifier(tmp_path)
    transformers.LevitImageProcessor().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="a rule of its own"):
        load_classifier(tmp_path)
    assert load_classifier(tmp_path, size=224, crop_fraction=0.875).preprocessing.resize == 256


def test_a_folder_without_a_processor_or_without_its_model_says_what_it_needs(tmp_path):
    network = saved_resnet(tmp_path)
    with pytest.raises(InputError, match="no preprocessor_config.json, so give the size, mean and std"):
        load_classifier(tmp_path, size=32)
    assert_logits(load_classifier(tmp_path, **STATED), network)
    (tmp_path / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"}))
    with pytest.raises(InputError, match="merge_and_unload"):
        load_classifier(tmp_path)
