"""The rates that a recipe gives to the parts of a network."""

import pytest
import timm
import torch

from nbsupport import InputError
from nbsupport.train import get_recipe
from nbsupport.train.optimisers import make_optimizer, make_schedule

CPU = torch.device("cpu")


@pytest.mark.parametrize("layer_decay", [None, 0.5])
def test_the_head_learns_faster_by_its_factor(layer_decay):
    rates = {}
    for factor in (1, 50):
        network = timm.create_model("test_vit", num_classes=2)
        recipe = get_recipe("finetune", head_rate=factor, layer_decay=layer_decay)
        optimizer = make_optimizer(network, recipe, CPU)
        make_schedule(optimizer, recipe, steps_per_epoch=10)(30)
        of_weight = {weight: group["lr"] for group in optimizer.param_groups for weight in group["params"]}
        rates[factor] = {name: of_weight[weight] for name, weight in network.named_parameters()}
    for name, rate in rates[1].items():
        assert rates[50][name] == pytest.approx(rate * (50 if name.startswith("head.") else 1))


def test_a_network_without_a_known_head_is_refused():
    with pytest.raises(InputError, match="head_rate"):
        make_optimizer(torch.nn.Linear(2, 2), get_recipe("finetune"), CPU)
