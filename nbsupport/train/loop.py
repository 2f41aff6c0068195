"""The one training loop. What is trained, and on what, comes in as a :class:`Task`."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import replace
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from nbsupport.plumbing import ranks
from nbsupport.plumbing.compilers import require_compiler
from nbsupport.plumbing.devices import autocast, pick_device, pick_precision
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.progress import Progress
from nbsupport.plumbing.seeds import derive_seed, seeded
from nbsupport.runs import records
from nbsupport.runs.records import Run
from nbsupport.train.batches import batches, device_batch, steps_per_epoch
from nbsupport.train.execution import Execution
from nbsupport.train.loading import load_batches, pick_renderer
from nbsupport.train.optimisers import make_optimizer, make_schedule
from nbsupport.train.recipes import Recipe
from nbsupport.train.state import State
from nbsupport.train.task import Task


class Loop:
    """A step's batch is cut into parts, which the ranks take in turn. So it is the same for any number of them."""

    def __init__(self, task: Task, recipe: Recipe, seed: int, run: Run, execution: Execution) -> None:
        self.task, self.recipe, self.seed, self.execution = task, recipe, seed, execution
        self.device = pick_device(execution.device)
        self.dtype = pick_precision(self.device, execution.precision)
        self.steps = steps_per_epoch(task.samples.count, recipe)
        self.part = device_batch(recipe, execution.device_batch_size, task.group, ranks.world())
        self.renderer = pick_renderer(task.samples, recipe, execution)
        self.writes = ranks.rank() == 0

        optimizer = make_optimizer(task.network, recipe, self.device)
        self.schedule = make_schedule(optimizer, recipe, self.steps)
        scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.state = State(task.network, optimizer, scaler)
        self.state.restore(run.folder)

        compiling_pays = self.device.type == "cuda" and task.samples.count * recipe.epochs >= 1_000_000
        compiled = compiling_pays if execution.compile is None else execution.compile
        if compiled:
            require_compiler(self.device, "torch.compile", "set compile_model to false")
        if self.renderer == "gpu" and self.device.type == "cuda":
            require_compiler(self.device, "The GPU renderer", "set renderer to cpu")
        self.shared = None
        if ranks.joined():  # a user's network may leave some of its weights unused
            self.shared = DistributedDataParallel(task.compilable, find_unused_parameters=task.runs_users_code)
        model = self.shared or task.compilable
        self.model: Any = torch.compile(model) if compiled else model

        environment = {
            **records.versions(),
            "first_step": self.state.step,
            "device": torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else self.device.type,
            "precision": str(self.dtype).removeprefix("torch."),
            "compiled": compiled,
            "device_batch_size": self.part,
            "processes": ranks.world(),
            "renderer": self.renderer,
        }
        self.record = replace(run, environments=[*run.environments, environment], epochs=self.state.epochs)
        self.pending: dict[str, Any] = {}  # sums that stay on the device, so that a step need not wait for it

    def run(self, on_epoch: Callable[[Run], None] | None) -> Run:
        state, total = self.state, self.steps * self.recipe.epochs
        self._write_record()
        if state.step == total:  # it was stopped at its very end, and may have other validation photos now
            self.task.network.eval()
            state.epochs[-1] |= self.task.evaluate()
        all_requests = batches(self.task.samples.count, self.recipe, self.seed, state.step, self.part)
        requests = islice(all_requests, ranks.rank(), None, ranks.world())
        parts = load_batches(self.task.samples, requests, self.recipe, self.renderer, self.device, self.execution)
        with ExitStack() as stack:
            stack.enter_context(closing(parts))
            progress = stack.enter_context(
                Progress(self.record.folder.name.lstrip("."), total, "steps", done=state.step)
            )
            board = stack.enter_context(self._tensorboard()) if self.execution.tensorboard and self.writes else None
            last_saved = time.monotonic()
            while state.step < total:
                self.task.network.train()
                self._step(parts)
                ended = state.step % self.steps == 0
                if ended or time.monotonic() - last_saved > 60 * self.execution.checkpoint_minutes:
                    self._checkpoint(ended)
                    last_saved = time.monotonic()
                elif state.step % 200 == 0:
                    self._check_finite()
                if ended:
                    _log_epoch(state.epochs[-1], progress, board)
                    if on_epoch:
                        on_epoch(self.record)
                progress.update()
        self._export()  # again: a job killed right after saving its last state has not done it
        self.record = replace(self.record, finished=True)
        self._write_record()
        return self.record

    def _step(self, parts: Iterator[Sequence[Tensor]]) -> None:
        state = self.state
        started = time.perf_counter()
        part_count = self.recipe.batch_size // self.part
        self.schedule(state.step)
        my_parts = range(ranks.rank(), part_count, ranks.world())
        for part in my_parts:
            asked = time.perf_counter()
            batch = next(parts)
            self._add("data_seconds", time.perf_counter() - asked)
            exchange = self.shared.no_sync() if self.shared and part != my_parts[-1] else nullcontext()
            with seeded("step", self.seed, state.step, part), exchange:
                if self.device.type != "cpu":
                    torch.manual_seed(derive_seed("step", self.seed, state.step, part))
                inputs, targets = self.task.prepare(*batch)
                with autocast(self.device, self.dtype):
                    losses = self.task.losses(self.model, inputs, targets)
                state.scaler.scale(losses["loss"] / len(my_parts)).backward()  # the ranks' gradients are averaged
            sums = ranks.total(torch.stack([value.detach().float() for value in losses.values()]))
            for name, value in zip(losses, sums / (part_count * self.steps), strict=True):
                self._add(name, value)
        if all(weight.grad is None for weight in self.task.network.parameters()):
            raise InputError(
                "The loss does not depend on the weights that are trained. A run trains a copy of the model, so a loss "
                "must reach it through self, not through a variable that holds the original."
            )
        if self.recipe.clip_norm:
            state.scaler.unscale_(state.optimizer)
            nn.utils.clip_grad_norm_(self.task.network.parameters(), self.recipe.clip_norm)
        state.scaler.step(state.optimizer)
        state.scaler.update()
        state.optimizer.zero_grad()
        state.step += 1
        self._add("seconds", time.perf_counter() - started)

    def _add(self, name: str, value: Tensor | float) -> None:
        self.pending[name] = self.pending.get(name, self.state.sums.get(name, 0.0)) + value

    def _check_finite(self) -> None:
        weights = nn.utils.get_total_norm(self.task.network.parameters())
        if not math.isfinite(float(self.pending["loss"]) + float(weights)):
            raise InputError(
                f"The loss or the weights stopped being finite by step {self.state.step} of {self.record.folder}. "
                "The last good state is kept there. Try a lower learning_rate, a longer warm-up or precision='float32'."
            )

    def _checkpoint(self, end_of_epoch: bool) -> None:
        self._check_finite()
        state = self.state
        state.sums = {name: float(value) for name, value in self.pending.items()}
        self.pending = {}
        if end_of_epoch:
            epoch = state.step // self.steps
            rate = max(group["lr"] for group in state.optimizer.param_groups)
            metrics = {"epoch": epoch, "learning_rate": rate, **state.sums}
            if epoch % self.execution.evaluate_every == 0 or epoch == self.recipe.epochs:
                self.task.network.eval()
                ranks.take_first(list(self.task.network.buffers()))  # batch norm's: score the model that is saved
                metrics |= self.task.evaluate()
            state.epochs.append(metrics)
            state.sums = {}
        if self.writes:
            state.save(self.record.folder)
        if end_of_epoch:
            self._export()
            self._write_record()

    def _write_record(self) -> None:
        if self.writes:
            records.write_record(self.record)

    def _export(self) -> None:
        if self.writes:
            self.task.export(self.record.folder, {"epochs_done": len(self.state.epochs), **self.record.settings})

    def _tensorboard(self) -> Any:
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(self.record.folder / "tensorboard", purge_step=len(self.state.epochs) + 1)


def _log_epoch(metrics: dict[str, float], progress: Progress, board: Any) -> None:
    shown = {name: metrics[name] for name in ("epoch", "loss", "accuracy") if name in metrics}
    progress.set_postfix(shown, refresh=False)
    if board:
        for name, value in metrics.items():
            board.add_scalar(name, value, metrics["epoch"])
