"""The one training loop, and the state from which it resumes."""

import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.parallel import DistributedDataParallel

from nbsupport.llb.branch import Loss
from nbsupport.models.checkpoints import read_tensors, write_tensors
from nbsupport.plumbing import ranks
from nbsupport.plumbing.devices import autocast, pick_device, pick_precision, require_compiler
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.loops import Progress
from nbsupport.plumbing.seeds import derive_seed, seeded
from nbsupport.plumbing.user_code import function_name
from nbsupport.runs.records import Run, versions, write_record
from nbsupport.train.optimisers import make_optimizer, make_schedule
from nbsupport.train.recipes import Execution, Recipe
from nbsupport.train.samples import Samples, batches, load_batches, pick_renderer

STATE_VERSION = 1
STATE_FILES = ("resume.safetensors", "resume-before.safetensors")  # the second, in case the disk damages the first

Evaluate = Callable[[], dict[str, float]]  # gives "accuracy", and anything else; every rank calls it
OnEpoch = Callable[[Run], None] | None


class Learner(nn.Module):
    """A network with its loss: ``learner(inputs, targets)`` gives ``"loss"``, and anything else to be averaged."""

    files: list[str]  # what :meth:`save` leaves in the run's folder
    runs_users_code = False  # which may couple a batch's samples in any way, or leave weights unused

    @property
    def network(self) -> nn.Module:
        """What the optimiser changes."""
        return self

    def prepare(self, inputs: Tensor, labels: Tensor, recipe: Recipe) -> tuple[Tensor, Tensor]:
        """Returns the inputs and targets for a batch that is on the device."""
        raise NotImplementedError

    def save(self, folder: Path, about: dict[str, Any]) -> None:
        raise NotImplementedError

    def read(self, path: Path) -> dict[str, Tensor]:
        """Returns the weights in one of the files, by their names in ``network``."""
        raise NotImplementedError


def train_loop(
    learner: Learner,
    samples: Samples,
    evaluate: Evaluate,
    recipe: Recipe,
    seed: int,
    part_size: int,
    execution: Execution,
    run: Run,
    on_epoch: OnEpoch,
) -> Run:
    """Trains to the end from the state in the run's folder, if there is one. Only rank 0 writes.

    A step's batch is cut into parts, which the ranks take in turn. So it is the same for any number of them.
    """
    network = learner.network
    device = pick_device(execution.device)
    dtype = pick_precision(device, execution.precision)
    steps_per_epoch = samples.count // recipe.batch_size
    last_step = steps_per_epoch * recipe.epochs
    part_count = recipe.batch_size // part_size
    my_parts = range(ranks.rank(), part_count, ranks.world())
    writes = ranks.rank() == 0

    optimizer = make_optimizer(network, recipe, device)
    schedule = make_schedule(optimizer, recipe, steps_per_epoch)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    state = State(network, optimizer, scaler)
    state.restore(run.folder)

    renderer = pick_renderer(samples, recipe, execution)
    if renderer == "gpu" and device.type == "cuda":
        require_compiler(device, "The GPU renderer", "set renderer to cpu")
    compiling_pays = device.type == "cuda" and samples.count * recipe.epochs >= 1_000_000
    compiled = compiling_pays if execution.compile is None else execution.compile
    if compiled:
        require_compiler(device, "torch.compile", "set compile_model to false")
    shared = None
    if ranks.joined():
        shared = DistributedDataParallel(learner, find_unused_parameters=learner.runs_users_code)
    losses_of: Any = torch.compile(shared or learner) if compiled else shared or learner

    environment = {
        **versions(),
        "first_step": state.step,
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "precision": str(dtype).removeprefix("torch."),
        "compiled": compiled,
        "device_batch_size": part_size,
        "processes": ranks.world(),
        "renderer": renderer,
    }
    run = replace(run, environments=[*run.environments, environment], epochs=state.epochs)
    if writes:
        write_record(run)
    if state.step == last_step:  # it was stopped at its very end, and may have other validation photos now
        network.eval()
        state.epochs[-1] |= evaluate()

    all_requests = batches(samples.count, recipe, seed, state.step, part_size)
    my_requests = islice(all_requests, ranks.rank(), None, ranks.world())
    with (
        closing(load_batches(samples, my_requests, recipe, renderer, device, execution)) as loader,
        Progress(run.folder.name.lstrip("."), last_step, "steps", done=state.step) as progress,
        _tensorboard(run) if execution.tensorboard and writes else nullcontext() as board,
    ):
        last_saved = time.monotonic()
        while state.step < last_step:
            started = time.perf_counter()
            network.train()
            schedule(state.step)
            for part in my_parts:
                asked = time.perf_counter()
                inputs, labels = next(loader)
                state.add("data_seconds", time.perf_counter() - asked)
                exchange = shared.no_sync() if shared and part != my_parts[-1] else nullcontext()
                with seeded("step", seed, state.step, part), exchange:
                    if device.type != "cpu":
                        torch.manual_seed(derive_seed("step", seed, state.step, part))
                    inputs, targets = learner.prepare(inputs, labels, recipe)
                    with autocast(device, dtype):
                        losses = losses_of(inputs, targets)
                    scaler.scale(losses["loss"] / len(my_parts)).backward()  # the ranks' gradients are averaged
                sums = ranks.total(torch.stack([value.detach().float() for value in losses.values()]))
                for name, value in zip(losses, sums / (part_count * steps_per_epoch), strict=True):
                    state.add(name, value)
            state.update_weights(recipe.clip_norm)
            state.add("seconds", time.perf_counter() - started)

            epoch, steps_into_the_next = divmod(state.step, steps_per_epoch)
            epoch_ended = steps_into_the_next == 0
            saving = epoch_ended or time.monotonic() - last_saved > 60 * execution.checkpoint_minutes
            if saving or state.step % 200 == 0:
                state.check_finite(run.folder)
            if saving:
                state.sums = {name: float(value) for name, value in state.sums.items()}
            if epoch_ended:
                rate = max(group["lr"] for group in optimizer.param_groups)
                metrics = {"epoch": epoch, "learning_rate": rate, **state.sums}
                if epoch % execution.evaluate_every == 0 or epoch == recipe.epochs:
                    network.eval()
                    ranks.take_first(list(network.buffers()))  # batch norm's: score the model that is saved
                    metrics |= evaluate()
                state.epochs.append(metrics)
                state.sums = {}
            if saving:
                if writes:
                    state.save(run.folder)
                last_saved = time.monotonic()
            if epoch_ended:
                save_run(learner, run)
                _log_epoch(metrics, progress, board)
                if on_epoch:
                    on_epoch(run)
            progress.update()
    run = replace(run, finished=True)
    save_run(learner, run)
    return run


def save_run(learner: Learner, run: Run) -> None:
    """Writes the model, and then the record that vouches for it."""
    if ranks.rank() == 0:
        learner.save(run.folder, {"epochs_done": len(run.epochs), **run.settings})
        write_record(run)


def _tensorboard(run: Run) -> Any:
    from torch.utils.tensorboard import SummaryWriter

    return SummaryWriter(run.folder / "tensorboard", purge_step=len(run.epochs) + 1)


def _log_epoch(metrics: dict[str, float], progress: Progress, board: Any) -> None:
    shown = {name: metrics[name] for name in ("epoch", "loss", "accuracy") if name in metrics}
    progress.set_postfix(shown, refresh=False)
    if board:
        for name, value in metrics.items():
            board.add_scalar(name, value, metrics["epoch"])


@dataclass
class State:
    """Everything that a run needs to continue from the middle of an epoch."""

    network: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    step: int = 0
    epochs: list[dict[str, float]] = field(default_factory=list)  # the metrics of those that are done
    sums: dict[str, Any] = field(default_factory=dict)  # over the steps of the present one

    def add(self, name: str, value: Tensor | float) -> None:
        """Adds to a sum. A tensor stays on the device, so that a step need not wait for it."""
        self.sums[name] = self.sums.get(name, 0.0) + value

    def update_weights(self, clip_norm: float | None) -> None:
        if all(weight.grad is None for weight in self.network.parameters()):
            raise InputError(
                "The loss does not depend on the weights that are trained. A run trains a copy of the model, so a loss "
                "must reach it through self, not through a variable that holds the original."
            )
        if clip_norm:
            self.scaler.unscale_(self.optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), clip_norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.zero_grad()
        self.step += 1

    def check_finite(self, folder: Path) -> None:
        weights = nn.utils.get_total_norm(self.network.parameters())
        if not math.isfinite(float(self.sums["loss"]) + float(weights)):
            raise InputError(
                f"The loss or the weights stopped being finite by step {self.step} of {folder}. "
                "The last good state is kept there. Try a lower learning_rate, a longer warm-up or precision='float32'."
            )

    def save(self, folder: Path) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        optimizer = self.optimizer.state_dict()
        for index, slots in optimizer["state"].items():
            tensors |= {f"optimizer/{index}/{name}": tensor for name, tensor in slots.items()}
        for index, group in enumerate(optimizer["param_groups"]):
            if "step" in group:  # LAMB's count
                tensors[f"group/{index}"] = torch.as_tensor(group["step"])
        about = {"step": self.step, "epochs": self.epochs, "sums": self.sums, "scaler": self.scaler.state_dict()}
        last, before = (folder / name for name in STATE_FILES)
        if last.exists():
            last.replace(before)
        write_tensors(last, "training_state", STATE_VERSION, tensors, about)

    def restore(self, folder: Path) -> None:
        """Takes on the last state in ``folder``, if there is one."""
        saved = [folder / name for name in STATE_FILES if (folder / name).exists()]
        if not saved:
            return
        try:
            tensors, about = read_tensors(saved[0], "training_state", STATE_VERSION)
        except InputError as error:
            consequence = "continues from the state before it" if len(saved) > 1 else "starts again"
            raise InputError(f"{error} If you delete it, the run {consequence}.") from error
        weights = {}
        optimizer: dict[str, Any] = {"state": {}, "param_groups": self.optimizer.state_dict()["param_groups"]}
        parameters = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        for name, tensor in tensors.items():
            part, _, rest = name.partition("/")
            if part == "network":
                weights[rest] = tensor
            elif part == "group":
                optimizer["param_groups"][int(rest)]["step"] = tensor
            else:
                index, slot = rest.split("/")
                # Fused optimisers walk a parameter and its moments in memory order, so their layouts must agree.
                like = parameters[int(index)]
                laid_out = torch.empty_like(like).copy_(tensor) if tensor.shape == like.shape else tensor
                optimizer["state"].setdefault(int(index), {})[slot] = laid_out
        self.network.load_state_dict(weights)
        self.optimizer.load_state_dict(optimizer)
        if about["scaler"]:
            self.scaler.load_state_dict(about["scaler"])
        self.step = about["step"]
        self.epochs = about["epochs"]
        self.sums = about["sums"]


def pick_loss(users_loss: Loss | None, recipe: Recipe) -> Loss:
    """Returns a function of logits and class weights, both [B, C], that includes the recipe's label smoothing."""
    if users_loss is None:
        return partial(F.cross_entropy, label_smoothing=recipe.label_smoothing)
    if isinstance(users_loss, type) or not callable(users_loss):
        raise InputError(f"loss is {users_loss!r:.80}, but should be a function: loss(logits, targets) -> a scalar.")
    if isinstance(users_loss, nn.Module):
        if any(weight.requires_grad for weight in users_loss.parameters()):
            raise InputError("The loss has weights of its own, which would not be trained. Put them into the network.")
        users_loss = deepcopy(users_loss)  # it is moved to the run's device
    return partial(_users_loss, users_loss, recipe.label_smoothing)


@torch.compiler.disable
def _users_loss(loss: Loss, label_smoothing: float, logits: Tensor, targets: Tensor) -> Tensor:
    if isinstance(loss, nn.Module):
        loss.to(logits.device)
    value = loss(logits, smoothed(targets, label_smoothing))
    if not torch.is_tensor(value) or value.numel() != 1 or not value.requires_grad:
        raise InputError(
            f"loss ({function_name(loss)}) must return one number as a tensor that depends on the logits, such as the "
            f"mean over the batch, but gave {value!r:.100}."
        )
    return value.reshape(())


def smoothed(targets: Tensor, label_smoothing: float) -> Tensor:
    """Returns the class weights [B, C], with the share ``label_smoothing`` spread over all classes."""
    return (1 - label_smoothing) * targets + label_smoothing / targets.shape[1]
