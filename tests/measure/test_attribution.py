"""Attribution maps against the grad-cam package, and foreground focus against planted truths."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import transformers
from planted import classifier, planted_store
from pytorch_grad_cam import GradCAM, GradCAMPlusPlus
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from torch import nn
from torchvision.models import DenseNet, SwinTransformer, VisionTransformer
from transformers import SwinConfig, SwinForImageClassification, ViTConfig, ViTForImageClassification

from nbsupport import InputError, audit, load_classifier
from nbsupport.measure.bias.attribution import Attribution, find_cam_layer, foreground_focus, logits_and_feature_map

VIT = {"embed_dim": 24, "depth": 2, "num_heads": 2}
HF_VIT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
HF_BLOCKS = "encoder.layer" if transformers.__version__.startswith("4.") else "layers"
HF_SWIN = {"embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}


def timm(name, **options):
    return load_classifier(name, pretrained=False, classes=list("abcd"), size=64, **options)


def tokens(prefix, side=4):
    return lambda t: t[:, prefix:].reshape(len(t), side, side, -1).permute(0, 3, 1, 2)


def channels_last(t):
    return t.permute(0, 3, 1, 2)


def torchvision_vit():
    network = VisionTransformer(64, 16, 2, 2, 24, 24, num_classes=4)
    nn.init.normal_(network.heads.head.weight)
    return classifier(network, size=64)


# How to build each, and the layer and layout that one would give the grad-cam package by hand.
MODELS = {
    "resnet": (lambda: timm("resnet10t", output_stride=16), "layer4", None),
    "vit": (lambda: timm("vit_tiny_patch16_224", **VIT), "blocks.1.norm1", tokens(1)),
    "deit distilled": (lambda: timm("deit_tiny_distilled_patch16_224", **VIT), "blocks.1.norm1", tokens(2)),
    "registers": (
        lambda: timm("vit_tiny_patch16_224", reg_tokens=12, qk_norm=True, **VIT),
        "blocks.1.norm1",
        tokens(13),
    ),
    "mean-pooled vit": (lambda: timm("vit_tiny_patch16_224", global_pool="avg", **VIT), "blocks", tokens(1)),
    "swin": (
        lambda: timm("swin_tiny_patch4_window7_224", embed_dim=12, depths=(1, 1), num_heads=(1, 2), window_size=4),
        "norm",
        channels_last,
    ),
    "torchvision vit": (torchvision_vit, "encoder.layers.encoder_layer_1.ln_1", tokens(1)),
    "torchvision swin": (
        lambda: classifier(SwinTransformer([4, 4], 12, [1, 1], [1, 2], [4, 4], num_classes=4), size=64),
        "norm",
        channels_last,
    ),
    "transformers vit": (
        lambda: classifier(ViTForImageClassification(ViTConfig(image_size=64, num_labels=4, **HF_VIT)), size=64),
        f"vit.{HF_BLOCKS}.1.layernorm_before",
        tokens(1),
    ),
    "transformers swin": (
        lambda: classifier(SwinForImageClassification(SwinConfig(image_size=64, num_labels=4, **HF_SWIN)), size=64),
        "swin.layernorm",
        tokens(0, 8),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_maps_agree_with_the_grad_cam_package(name):
    torch.manual_seed(0)
    build, layer, reshape = MODELS[name]
    model, targets = build(), torch.arange(4)
    images = nn.functional.interpolate(torch.rand(4, 3, 4, 4), 64, mode="bilinear")
    ours = Attribution(model, ["grad_cam", "grad_cam_pp"])(images, targets)
    for method, reference in {"grad_cam": GradCAM, "grad_cam_pp": GradCAMPlusPlus}.items():
        with reference(model, [model.network.get_submodule(layer)], reshape) as package:
            theirs = package(images, [ClassifierOutputTarget(int(target)) for target in targets])
        # The package stretches each map to [0, 1], which would change its focus; we do not.
        shifted = ours[method] - ours[method].amin((1, 2), keepdim=True)
        stretched = shifted / shifted.amax((1, 2), keepdim=True).clamp(min=1e-30)
        assert stretched.any()
        np.testing.assert_allclose(stretched, theirs / theirs.max((1, 2), keepdims=True).clip(1e-30), atol=2e-3)

    logits, features = logits_and_feature_map(model.requires_grad_(False), images)
    (gradients,) = torch.autograd.grad(logits[0, targets[0]], features)
    coarse = (gradients.mean((2, 3), keepdim=True) * features).sum(1, keepdim=True).relu()
    by_hand = nn.functional.interpolate(coarse, 64, mode="bilinear")[0, 0]
    torch.testing.assert_close(by_hand, ours["grad_cam"][0], rtol=1e-3, atol=1e-4 * ours["grad_cam"].max().item())


def test_a_frozen_model_is_explained_and_a_layer_can_be_named():
    model = timm("resnet10t").requires_grad_(False)
    assert Attribution(model, steps=2)(torch.rand(1, 3, 64, 64), torch.tensor([0]))["grad_cam_pp"].any()
    model.cam_layer = "layer2"
    assert find_cam_layer(model).side == 8
    model.cam_layer = "layer9"
    with pytest.raises(InputError, match="Unknown layer 'layer9'"):
        find_cam_layer(model)


def test_integrated_gradients_of_a_linear_model_are_exact_and_one_step_is_held_at_a_time():
    network, sizes = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2)), []
    network.register_forward_hook(lambda module, inputs, output: sizes.append(len(output)))
    model = load_classifier(network, classes=["a", "b"], size=8, mean=(0.4, 0.5, 0.6), std=(0.2, 0.2, 0.2))
    images, targets = torch.rand(3, 3, 8, 8), torch.tensor([0, 1, 1])
    attribution = Attribution(model, ["integrated_gradients"], steps=50)
    sizes.clear()  # of the probes
    found = attribution(images, targets)["integrated_gradients"]
    exact = (model.normalise(images) * network[1].weight[targets].view(3, 3, 8, 8)).abs().sum(1)
    torch.testing.assert_close(found, exact.detach())
    assert sizes == [3] * 50


def test_focus_is_one_for_uniform_importance_and_undefined_for_nothing():
    mask = torch.zeros(8, 8, dtype=torch.bool)
    mask[:2] = True
    maps = torch.stack([torch.full((8, 8), 0.3), mask.float(), (~mask).float(), torch.zeros(8, 8), torch.ones(8, 8)])
    masks = torch.stack([mask] * 4 + [mask & False])
    np.testing.assert_allclose(foreground_focus(maps, masks), [1, 4, 0, np.nan, np.nan], rtol=1e-6)


class Bump(nn.Module):
    """Responds to pixels near one brightness."""

    def __init__(self, level, gain=1.0):
        super().__init__()
        self.level, self.gain, self.features = level, gain, nn.Identity()

    def forward(self, images):
        return self.gain * self.features((0.1 - (images - self.level).abs()).relu()).mean((2, 3))


def test_focus_finds_a_planted_gaze_and_counts_empty_maps(tmp_path):
    networks = {"object": Bump(1), "background": Bump(0.39), "blind": Bump(1, gain=0)}
    models = {name: classifier(network, ["red", "green", "blue"]) for name, network in networks.items()}
    report = audit(models, planted_store(tmp_path, each=3), ["focus"], resamples=100)
    rows = report.focus.assign(inside=report.focus.focus * report.focus.area)
    assert (rows.query("model == 'object'").inside > 0.97).all()
    assert (rows.query("model == 'background' and method != 'integrated_gradients'").inside < 0.1).all()
    examples = report.focus_examples("object")
    by_key = rows.query("model == 'object' and method == 'grad_cam'").set_index("key").focus
    assert len(examples) == 6 and examples[0].importance["grad_cam"].shape == (96, 96)
    assert [each.focus["grad_cam"] for each in examples] == pytest.approx([by_key[each.key] for each in examples])
    blind = report.table.query("model == 'blind'").set_index("measure")
    assert blind.value["empty_maps_grad_cam"] == 1 and np.isnan(blind.value["focus_grad_cam"])
    assert "9 have an all-zero map" in blind.note["focus_grad_cam"]


class Parts(nn.Module):
    """``head(between(backbone, images))``"""

    def __init__(self, between=lambda backbone, images: backbone(images)):
        super().__init__()
        torch.manual_seed(0)
        self.backbone = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.Tanh(), nn.Conv2d(8, 8, 3, 2), nn.BatchNorm2d(8))
        self.head, self.between = nn.Linear(8, 2), between

    def forward(self, images):
        return self.head(self.between(self.backbone, images).mean((2, 3)))


def maps_of(network, methods=("grad_cam", "grad_cam_pp", "integrated_gradients")):
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    maps = Attribution(classifier(network, "ab", size=32), methods, steps=2)(images, torch.arange(2))
    assert all(each.any() for each in maps.values())
    return maps


@pytest.mark.parametrize(("function", "module"), [(torch.relu_, nn.ReLU), (nn.functional.silu, nn.SiLU)])
def test_a_map_is_read_after_an_activation_that_is_a_function(function, module):
    spelt_out = Parts()
    spelt_out.backbone.append(module())
    torch.testing.assert_close(maps_of(Parts(lambda backbone, images: function(backbone(images)))), maps_of(spelt_out))


def test_densenet_is_read_after_its_last_relu_unless_a_layer_is_named():
    model = classifier(DenseNet(4, (2, 2), 8, num_classes=2), "ab", size=32)
    images = torch.rand(1, 3, 32, 32)
    before = model.network.features(images)
    assert before.min() < 0
    torch.testing.assert_close(logits_and_feature_map(model, images)[1], before.relu())
    model.cam_layer = "features"
    torch.testing.assert_close(logits_and_feature_map(model, images)[1], before)


@pytest.mark.parametrize(
    "between",
    [torch.no_grad()(lambda backbone, images: backbone(images)), lambda backbone, images: backbone(images).detach()],
    ids=["no_grad", "detach"],
)
def test_a_backbone_without_gradients_is_explained_like_any_other(between):
    torch.testing.assert_close(maps_of(Parts(between)), maps_of(Parts()))


@pytest.mark.parametrize("method", ["grad_cam", "integrated_gradients"])
def test_a_step_outside_pytorch_is_refused(method):
    with pytest.raises(InputError, match="No gradient leads from the logits of Parts"):
        maps_of(Parts(lambda backbone, images: torch.tensor(backbone(images).detach().numpy())), [method])


def test_a_compiled_model_that_has_run_is_explained():
    compiled = torch.compile(Parts().eval(), backend="eager")
    compiled(torch.rand(2, 3, 32, 32))
    torch.testing.assert_close(maps_of(compiled), maps_of(Parts()))


def test_probabilities_are_explained_by_the_logits_behind_them():
    torch.testing.assert_close(maps_of(nn.Sequential(Parts(), nn.Softmax(1))), maps_of(Parts()))


def test_half_precision_gives_nearly_the_same_maps():
    for method, maps in maps_of(Parts().half()).items():
        expected = maps_of(Parts())[method]
        torch.testing.assert_close(maps, expected, rtol=0, atol=0.02 * expected.max().item())


def test_both_classes_of_one_logit_are_explained():
    network = Parts(lambda backbone, images: backbone(images).relu())
    network.head = nn.Linear(8, 1)
    assert maps_of(network)["integrated_gradients"].flatten(1).any(1).all()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_scripted_model_has_integrated_gradients_but_no_grad_cam():
    network = nn.Sequential(Parts().backbone, nn.Flatten(), nn.Linear(8 * 7 * 7, 2)).eval()
    scripted, methods = torch.jit.script(deepcopy(network)), ["integrated_gradients"]
    torch.testing.assert_close(maps_of(scripted, methods), maps_of(network, methods))
    with pytest.raises(InputError, match="scripted or traced"):
        maps_of(scripted)
