"""After an epoch of LLB: chooses each branch's alpha, and scores backbone, branch and mixture."""

from collections.abc import Mapping

import torch
from torch import Tensor

from nbsupport.llb.loss import mix
from nbsupport.plumbing import ranks
from nbsupport.train.branches import Branches
from nbsupport.train.photo_cache import BackbonePasses

ALPHAS = [step / 10 for step in range(11)]

Sums = dict[tuple[str, float], Tensor]  # by branch and alpha: photos right, their log-likelihood, photos in all


class LlbValidation:
    """Calling it returns the metrics on ``scored``. Alpha is chosen on ``choosing``, or without that stays as given."""

    def __init__(self, branches: Branches, scored: BackbonePasses, choosing: BackbonePasses | None) -> None:
        self.branches, self.scored, self.choosing = branches, scored, choosing
        self.given_alphas = [model.alpha for model in branches.models.values()]

    def __call__(self) -> dict[str, float]:
        chosen = self.given_alphas
        if self.choosing:
            sums = self._sums(self.choosing, dict.fromkeys(self.branches.models, ALPHAS))
            chosen = self._best_alphas(sums)
        self.branches.alphas.copy_(torch.tensor(chosen))
        alphas = self.branches.alpha_by_name()
        if self.scored is not self.choosing:
            sums = self._sums(self.scored, {name: [0, alpha, 1] for name, alpha in alphas.items()})

        def accuracy(name: str, alpha: float) -> float:
            right, _, count = sums[name, alpha]
            return float(right / count)

        metrics: dict[str, float] = {}
        for name, alpha in alphas.items():
            metrics[f"{name}/branch_accuracy"] = accuracy(name, 0)
            metrics[f"{name}/accuracy"] = accuracy(name, alpha)
            metrics[f"{name}/alpha"] = alpha
        main = next(iter(alphas))
        metrics["backbone_accuracy"] = accuracy(main, 1)
        metrics["accuracy"] = metrics[f"{main}/accuracy"]
        metrics["evaluated"] = int(sums[main, 1][2])
        return metrics

    def _best_alphas(self, sums: Sums) -> list[float]:
        """Returns each branch's most accurate alpha. Few photos leave ties, which the likelihood breaks."""
        best = []
        for name in self.branches.models:
            _, alpha = max((sums[name, alpha].tolist(), alpha) for alpha in ALPHAS)
            best.append(alpha)
        return best

    @torch.no_grad()
    def _sums(self, passes: BackbonePasses, alphas: Mapping[str, list[float]]) -> Sums:
        sums = {(name, alpha): torch.zeros(3, dtype=torch.float64) for name in alphas for alpha in alphas[name]}
        for batch in passes.own_share():
            for name, model in self.branches.models.items():
                logits = model.branch(batch[f"tap_{model.network.tap}"]).logits
                labels = batch["label"].to(logits.device)
                for alpha in set(alphas[name]):
                    mixed = mix(batch["logits"], logits, alpha)
                    likelihood = mixed.gather(1, labels[:, None])[:, 0]
                    per_photo = torch.stack([mixed.argmax(1) == labels, likelihood, torch.ones_like(likelihood)])
                    sums[name, alpha] += per_photo.cpu().double().sum(1)
        over_all_ranks = ranks.total(torch.stack(list(sums.values())))
        return dict(zip(sums, over_all_ranks, strict=True))
