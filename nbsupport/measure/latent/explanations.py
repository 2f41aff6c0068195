"""One photo's answer, and how much each of its latent objects counts for or against a class."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import Tensor

from nbsupport.llb.loss import mix
from nbsupport.llb.muting import BranchPass, log_odds
from nbsupport.models import LLB
from nbsupport.models.vit_backbones import run_whole
from nbsupport.photos.reader import MAX_PIXELS
from nbsupport.plumbing.errors import InputError


@dataclass(frozen=True)
class ObjectMap:
    """One photo as the model saw it. ``objects`` is [side, side]: each patch's most probable object."""

    image: Image.Image
    objects: np.ndarray
    visual_logits: Tensor
    branch_logits: Tensor

    def probabilities(self, alpha: float) -> Tensor:
        """Returns the mixture's probability of each class."""
        return mix(self.visual_logits, self.branch_logits, alpha).exp()

    def agrees_with(self, other: "ObjectMap") -> bool:
        """Returns whether both heads give the same answers in the other map, and probabilities within 0.1."""
        for alpha in (0, 1):
            ours, theirs = self.probabilities(alpha), other.probabilities(alpha)
            if ours.argmax() != theirs.argmax() or (ours - theirs).abs().max() > 0.1:
                return False
        return True


class Explanation:
    """A photo's pass through an LLB model, in which objects can be *muted*: their patches are left out of the branch.

    ``label`` is the true class, if it is known. ``objects`` takes the place of this pass's own map, which may differ
    in a patch or two from an index that was computed in 16 bits.
    """

    def __init__(
        self, model: LLB, photo: Image.Image, label: int | None = None, objects: np.ndarray | None = None
    ) -> None:
        if model.preprocessing.resize**2 * max(photo.size) / min(photo.size) > MAX_PIXELS:
            raise InputError(f"A photo of {photo.width} x {photo.height} pixels is too narrow. Crop it first.")
        self.model = model
        self.photo = photo
        self.label = label
        image = model.preprocessing.crop(photo)
        pixels = torch.tensor(np.asarray(image)).permute(2, 0, 1)[None].to(model.device) / 255
        tap = model.network.tap
        with torch.no_grad():
            visual = run_whole(model.network.backbone, model.normalise(pixels), [tap])
        self._pass = BranchPass(model.branch, visual.tokens[tap])
        if objects is None:
            side = math.isqrt(model.branch.patches)
            objects = self._pass.objects.view(side, side).numpy()
        self.map = ObjectMap(image, objects, visual.logits[0].cpu(), self._pass.logits)
        if self.map.probabilities(0.5).isnan().any():
            raise InputError(
                "The model's logits for this photo are not finite, so there is no answer to explain. "
                "Check its weights, and the mean and std of its preprocessing."
            )
        self._slopes = lru_cache(16)(self._pass.slopes)
        self._logits_without: dict[frozenset[int], Tensor] = {frozenset(): self._pass.logits}

    @property
    def answer(self) -> int:
        """The mixture's class, at the model's alpha and with nothing muted."""
        return int(self.map.probabilities(self.model.alpha).argmax())

    @property
    def seen(self) -> tuple[float, float]:
        """The shares of the photo's width and of its height that the model's centre crop keeps."""
        preprocessing = self.model.preprocessing
        kept = preprocessing.size / preprocessing.resize
        if preprocessing.squash:
            return kept, kept
        short_side = min(self.photo.size)
        return kept * short_side / self.photo.width, kept * short_side / self.photo.height

    @property
    def can_mute(self) -> bool:
        """Whether the branch works without some patches. A subclass with a ``forward`` of its own may not."""
        return self._pass.can_mute

    def muted(self, numbers: Collection[int]) -> ObjectMap:
        """Returns the map with the branch's logits when these objects are muted. The backbone's stay as they are."""
        present = frozenset(numbers).intersection(self.map.objects.flat)
        if present not in self._logits_without:
            is_muted = np.isin(self.map.objects.ravel(), list(present))
            self._logits_without[present] = self._pass.logits_without(torch.from_numpy(is_muted))
        return replace(self.map, branch_logits=self._logits_without[present])

    def effects(self, label: int | None = None, measure: int = 0) -> pd.DataFrame:
        """Returns a row per object in the photo, the strongest first, with its ``patches`` and its ``effect``.

        The effect is how far the branch's log-odds of ``label``, by default the answer, fall when that object alone is
        muted. It is ``measured`` once the object has been muted, and until then estimated from a gradient, or NaN for a
        subclass of ``Branch``. ``measure`` first mutes so many of the strongest that were not, at a pass each.
        """
        label = self.answer if label is None else label
        table = self._effects(label)
        if not measure:
            return table
        for number in table.index[~table.measured][:measure]:
            self.muted([number])
        return self._effects(label)

    def _effects(self, label: int) -> pd.DataFrame:
        patches = pd.Series(self._slopes(label).numpy(), dtype=float).groupby(self.map.objects.ravel())
        # The tokens that are left share the attention of the muted ones, so a large object counts for more.
        left = 1 - patches.size() / (1 + self.map.objects.size)
        estimate = patches.sum(min_count=1) / left
        table = pd.DataFrame({"patches": patches.size(), "effect": estimate}).rename_axis("object")
        table["measured"] = [frozenset([number]) in self._logits_without for number in table.index]
        if table.measured.any():
            without = torch.stack([self._logits_without[frozenset([number])] for number in table.index[table.measured]])
            fall = log_odds(self.map.branch_logits, label) - log_odds(without, label)
            table.loc[table.measured, "effect"] = fall.numpy()
        return table.sort_values(["effect", "patches"], key=abs, ascending=False, kind="stable")
