import copy
import pickle
import random
import traceback

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset
from torchvision.transforms import v2

from nbsupport import InputError, Recombination, RecombinedDataset
from nbsupport.recombine import planner
from nbsupport.train import get_recipe
from nbsupport.train.samples import training_samples


def epoch_of(loader):
    return torch.cat([images for images, _ in loader])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_persistent_workers_give_the_same_samples_and_follow_the_schedule(store, start):
    data = RecombinedDataset(store, Recombination(originals="linear"), size=32, epochs=2, transform=v2.ColorJitter(0.5))
    workers = DataLoader(data, 5, num_workers=2, persistent_workers=True, multiprocessing_context=start)
    for epoch in range(3):
        data.set_epoch(epoch)
        assert torch.equal(epoch_of(workers), epoch_of(DataLoader(data, 7)))
    originals = RecombinedDataset(store, Recombination(originals=1), size=32, transform=v2.ColorJitter(0.5))
    assert not torch.equal(epoch_of(workers), epoch_of(DataLoader(originals)))
    originals.set_epoch(2)
    assert torch.equal(epoch_of(workers), epoch_of(DataLoader(originals)))


@pytest.mark.parametrize("order", ["paste_crop", "crop_paste"])
def test_a_transform_is_seeded_per_sample_and_leaves_the_callers_generators_alone(store, order):
    def draws(image=None):
        return random.random(), np.random.rand(), torch.rand(1).item()

    data = RecombinedDataset(store, Recombination(order=order), transform=draws)
    first, outside = data[0][0], draws()
    assert data[0][0] == first and draws() != outside
    assert all(a != b for a, b in zip(first, data[1][0], strict=True))


def test_labels_of_the_copy_paste_ladder(store):
    def ladder(label):
        return RecombinedDataset(store, Recombination(originals=0, infilled=False, size="own", label=label), size=64)

    for index in range(17):
        sample = ladder("mixed").sample(index)
        front, behind = store[index].label, store[sample.plan.background].label
        assert (ladder("cutout")[index][1], ladder("background")[index][1]) == (front, behind)
        expected = torch.zeros(3)
        expected[front] += sample.mask.float().mean()
        expected[behind] += 1 - sample.mask.float().mean()
        assert torch.allclose(ladder("mixed")[index][1], expected) and not sample.plan.infilled


def test_a_run_and_its_workers_build_the_planner_once(store, monkeypatch):
    calls, allowed = [], planner.allowed_backgrounds
    monkeypatch.setattr(planner, "allowed_backgrounds", lambda *given: calls.append(1) or allowed(*given))
    recombination = Recombination(originals=0, edit_plan=lambda plan, store, rng: plan)
    data = training_samples(store, recombination, get_recipe("small"), seed=0).data
    for other in (copy.copy(data), pickle.loads(pickle.dumps(data))):
        assert other.plan(3) == data.plan(3) and other.recombination.edit_plan
    assert len(calls) == 1


def test_iteration_ends(store):
    images = [image for image, _ in RecombinedDataset(store, size=16)]
    assert len(images) == 18 and images[0].dtype == torch.uint8 and images[0].shape == (3, 16, 16)


@pytest.mark.parametrize(
    "loader_of",
    [
        lambda data: DataLoader(data, 4, shuffle=True, drop_last=True),
        lambda data: DataLoader(data, 6, num_workers=1),
        lambda data: DataLoader(data, 6, num_workers=1, persistent_workers=True),
        lambda data: DataLoader(ConcatDataset([Subset(data, range(15))]), 6),
    ],
)
def test_a_forgotten_set_epoch_is_refused_in_the_second_pass(store, loader_of):
    data = RecombinedDataset(store, size=16, epochs=5)
    loader = loader_of(data)
    epoch_of(loader)
    with pytest.raises(InputError, match="set_epoch") as refusal:
        epoch_of(loader)
    traceback.clear_frames(refusal.tb)  # or the garbage collector would later wait 5 s for each worker
    for epoch in range(5):
        data.set_epoch(epoch)
        epoch_of(loader)


def test_an_epoch_that_is_set_only_before_the_loop_is_refused(store):
    data = RecombinedDataset(store, size=16, epochs=5)
    data.set_epoch(0)
    with pytest.raises(InputError, match="set_epoch"):
        for _ in range(3):
            epoch_of(DataLoader(data, 6))


@pytest.mark.parametrize("fixed", [{"crop": "centre"}, {"crop": "whole"}, {"epochs": 1}])
def test_pictures_for_evaluation_can_be_read_again(store, fixed):
    loader = DataLoader(RecombinedDataset(store, size=16, **fixed), 6)
    first = epoch_of(loader)
    assert all(torch.equal(epoch_of(loader), first) for _ in range(3))


def test_a_schedule_needs_its_number_of_epochs(store):
    data = RecombinedDataset(store, size=16)
    with pytest.raises(InputError, match="epochs="):
        data.set_epoch(0)
    with pytest.raises(InputError, match="epochs="):
        data.sample(0, epoch=1)
    RecombinedDataset(store, Recombination(originals=0.33), size=16).set_epoch(500)
