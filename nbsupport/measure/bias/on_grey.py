"""Cut-outs alone on grey, at a fixed place and size: the pictures of the centre and size probes.

On a photo's background, an object in the centre hides what is left of that photo's own object, and a large one hides
more than a small one. A model would gain from both without minding place or size. Grey has nothing to hide.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image

from nbsupport.recombine.dataset import RecombinedDataset, Sample
from nbsupport.recombine.plan import Paste, Plan
from nbsupport.recombine.settings import Recombination
from nbsupport.store import SceneStore

GREY = (128, 128, 128)


@dataclass(frozen=True)
class Place:
    """An ``edit_plan`` that centres the cut-out's box at (``x``, ``y``), with its longer side ``side`` long.

    All three are shares of the picture's side.
    """

    side: float
    x: float = 0.5
    y: float = 0.5

    def __call__(self, plan: Plan, store: SceneStore, rng: np.random.Generator) -> Plan:
        left, top, right, bottom = store.geometry.box(plan.scene)
        scale = int(self.side * plan.size) / max(right - left, bottom - top)
        width = max(1, round((right - left) * scale))
        height = max(1, round((bottom - top) * scale))
        paste = Paste(
            left=round(self.x * plan.size - width / 2),
            top=round(self.y * plan.size - height / 2),
            width=width,
            height=height,
            sigma=0,  # a fade would take more from a small object than from a large one
            after_crop=True,
        )
        return replace(plan, paste=paste)

    @property
    def recombination(self) -> Recombination:
        return Recombination(originals=0, background="original", order="crop_paste", edit_plan=self)


class GreyDataset(RecombinedDataset):
    """Its :meth:`sample` has grey in place of the plan's background."""

    def sample(self, index: int, draw: int = 0, epoch: int | None = None) -> Sample:
        plan = self.plan(index, draw, epoch)
        scene = self.store[plan.scene]
        cutout, paste = scene.cutout, plan.paste
        assert cutout is not None and paste is not None
        layer = Image.new("RGBA", (plan.size, plan.size))
        layer.paste(cutout.resize((paste.width, paste.height), Image.Resampling.BILINEAR), (paste.left, paste.top))
        picture = Image.new("RGB", layer.size, GREY)
        picture.paste(layer, mask=layer)

        image = torch.from_numpy(np.array(picture)).permute(2, 0, 1).contiguous()
        mask = torch.from_numpy(np.array(layer.getchannel("A")) > 127)
        return Sample(image, scene.label, mask, {scene.label: 1.0}, plan)
