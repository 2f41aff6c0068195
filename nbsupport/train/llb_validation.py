"""After an epoch of LLB: chooses each branch's alpha, and scores backbone, branch and mixture."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import scipy
import torch
from torch import Tensor

from nbsupport.llb.loss import mix
from nbsupport.plumbing import ranks
from nbsupport.train.branches import Branches
from nbsupport.train.photo_cache import BackbonePasses

ALPHAS = [step / 10 for step in range(11)]
FALSE_ALARMS = 0.05  # how often, at most, a branch that does not help is mixed in


class Tally(NamedTuple):
    """How the mixture with one alpha did on some photos."""

    photos: float
    right: float
    fixed: float  # right, where the backbone is wrong
    broken: float  # wrong, where the backbone is right
    log_likelihood: float


Tallies = Mapping[float, Tally]  # of one branch, by alpha


def most_accurate_alpha(tallies: Tallies) -> float:
    """Returns the alpha with the most photos right. Few photos leave ties, which the likelihood breaks."""
    return max(tallies, key=lambda alpha: (tallies[alpha].right, tallies[alpha].log_likelihood, alpha))


def proven_alpha(tallies: Tallies) -> float:
    """Returns the most accurate of the alphas that beat the backbone by more than luck would, or 1 if none does."""
    tries = len(tallies) - 1  # each alpha but 1 is another chance to be lucky
    proven = {alpha: tally for alpha, tally in tallies.items() if _chance_of_luck(tally) <= FALSE_ALARMS / tries}
    return most_accurate_alpha(proven) if proven else 1.0


def _chance_of_luck(tally: Tally) -> float:
    """Returns the sign test's p-value: the chance of so many fixed photos, if each changed one were a coin's toss."""
    return scipy.stats.binom.sf(tally.fixed - 1, tally.fixed + tally.broken, 0.5)


class LlbValidation:
    """Calling it returns the metrics on ``scored``. ``rule`` chooses alpha on ``choosing``; without that, it stays."""

    def __init__(
        self,
        branches: Branches,
        scored: BackbonePasses,
        choosing: BackbonePasses | None,
        rule: Callable[[Tallies], float],
    ) -> None:
        self.branches, self.scored, self.choosing, self.rule = branches, scored, choosing, rule
        self.given_alphas = [model.alpha for model in branches.models.values()]

    def __call__(self) -> dict[str, float]:
        chosen = self.given_alphas
        if self.choosing:
            tallies = self._tallies(self.choosing, dict.fromkeys(self.branches.models, ALPHAS))
            chosen = [self.rule(of_branch) for of_branch in tallies.values()]
        self.branches.alphas.copy_(torch.tensor(chosen))
        alphas = self.branches.alpha_by_name()
        if self.scored is not self.choosing:
            tallies = self._tallies(self.scored, {name: [0, alpha, 1] for name, alpha in alphas.items()})

        def accuracy(name: str, alpha: float) -> float:
            tally = tallies[name][alpha]
            return tally.right / tally.photos if tally.photos else math.nan

        metrics: dict[str, float] = {}
        for name, alpha in alphas.items():
            metrics[f"{name}/branch_accuracy"] = accuracy(name, 0)
            metrics[f"{name}/accuracy"] = accuracy(name, alpha)
            metrics[f"{name}/alpha"] = alpha
        main = next(iter(alphas))
        metrics["backbone_accuracy"] = accuracy(main, 1)
        metrics["accuracy"] = metrics[f"{main}/accuracy"]
        metrics["evaluated"] = int(tallies[main][1].photos)
        return metrics

    @torch.no_grad()
    def _tallies(self, passes: BackbonePasses, alphas: Mapping[str, list[float]]) -> dict[str, Tallies]:
        """Returns each branch's tallies for its ``alphas``, over the photos of all ranks."""
        zeros = torch.zeros(len(Tally._fields), dtype=torch.float64)
        sums = {(name, alpha): zeros.clone() for name in alphas for alpha in alphas[name]}
        for batch in passes.own_share():
            for name, model in self.branches.models.items():
                logits = model.branch(batch[f"tap_{model.network.tap}"]).logits
                labels = batch["label"].to(logits.device)
                for alpha in set(alphas[name]):
                    sums[name, alpha] += _sums(batch["logits"], logits, alpha, labels)
        over_all_ranks = ranks.total(torch.stack(list(sums.values())))
        totals = dict(zip(sums, over_all_ranks.tolist(), strict=True))
        return {name: {alpha: Tally(*totals[name, alpha]) for alpha in alphas[name]} for name in alphas}


def _sums(visual_logits: Tensor, branch_logits: Tensor, alpha: float, labels: Tensor) -> Tensor:
    """Returns the fields of one batch's :class:`Tally`, on the CPU."""
    mixed = mix(visual_logits, branch_logits, alpha)
    right = mixed.argmax(1) == labels
    backbone_is_right = visual_logits.argmax(1) == labels
    fixed = right & ~backbone_is_right
    broken = backbone_is_right & ~right
    log_likelihood = mixed.gather(1, labels[:, None])[:, 0]
    per_photo = torch.stack([torch.ones_like(log_likelihood), right, fixed, broken, log_likelihood])
    return per_photo.cpu().double().sum(1)
