"""What loads gives the logits of what was saved, or is refused by name."""

import pytest
import torch
from torch import nn
from vits import BRANCH, shaken, tiny_vit

from nbsupport import LLB, InputError, load_classifier
from nbsupport.models.checkpoints import save_checkpoint

IMAGES = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def other_activation(vit):
    vit.blocks[1].mlp.act = nn.ReLU()


def other_pooling(vit):
    vit.global_pool = "avg"


def fewer_blocks(vit):
    del vit.blocks[2]


def deeper_head(vit):
    vit.head = nn.Sequential(nn.Linear(24, 8), nn.ReLU(), nn.Linear(8, 5))


def hook(vit):
    vit.norm.register_forward_hook(lambda layer, inputs, output: output + 1)


@pytest.mark.parametrize("edit", [other_activation, other_pooling, fewer_blocks, deeper_head, hook])
@pytest.mark.parametrize("wrap", [lambda vit: vit, lambda vit: LLB(vit, **BRANCH)], ids=["vit", "llb"])
def test_an_edited_model_is_refused_until_it_is_built_again(tmp_path, edit, wrap):
    def build():
        vit = tiny_vit()
        edit(vit.network)
        return wrap(vit)

    saved, path = shaken(build(), seed=1).eval(), tmp_path / "model.safetensors"
    save_checkpoint(saved, path, {})
    with pytest.raises(InputError, match=r"model.safetensors was saved from another .*network=that_model"):
        load_classifier(path)
    assert torch.equal(load_classifier(path, network=build())(IMAGES), saved(IMAGES))


def test_a_network_that_is_not_the_saved_one_is_refused(tmp_path):
    def build(activation):
        return nn.Sequential(nn.Conv2d(3, 4, 8, 8), activation, nn.Flatten(), nn.Linear(64, 2))

    saved = load_classifier(build(nn.Tanh()), classes=["a", "b"], size=32, mean=(0, 0, 0), std=(1, 1, 1))
    save_checkpoint(saved, tmp_path / "model.safetensors", {})
    with pytest.raises(InputError, match="other logits"):
        load_classifier(tmp_path, network=build(nn.ReLU()))
    loaded = load_classifier(tmp_path, network=build(nn.Tanh()))
    assert torch.equal(loaded(IMAGES), saved(IMAGES)) and loaded.classes == ["a", "b"]


def test_an_edit_that_changes_no_answer_loads_as_the_stock_model(tmp_path):
    saved = tiny_vit()
    saved.network.head_drop = nn.Dropout(0.5)
    save_checkpoint(saved, tmp_path / "model.safetensors", {})
    assert torch.equal(load_classifier(tmp_path)(IMAGES), saved.eval()(IMAGES))
