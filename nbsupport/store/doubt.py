"""The chance that a mask is wrong, for the rows whose preset stored none."""

import numpy as np
import pyarrow as pa
from scipy.special import expit

# Fitted to the masks of the preset ``fast`` by ``benchmarks/fit_masks.py``.
WEIGHTS = {"constant": -6.98, "log_score": -0.56, "log_ratio": -1.27, "fill": 1.85, "borders": 0.95}


def signs_of_doubt(rows: pa.Table) -> dict[str, np.ndarray]:
    """Returns what each row tells of its mask. One that no detector made counts as found with certainty."""
    names = ("width", "height", "left", "top", "right", "bottom", "ratio")
    width, height, left, top, right, bottom, ratio = (rows[name].to_numpy().astype(float) for name in names)
    score = rows["detection_score"].fill_null(1).to_numpy()
    box_share = (right - left) * (bottom - top) / (width * height)
    gaps = np.stack([left / width, top / height, 1 - right / width, 1 - bottom / height])
    return {
        "constant": np.ones(len(rows)),
        "log_score": np.log(score.clip(1e-4)),
        "log_ratio": np.log(ratio.clip(1e-4)),
        "fill": ratio / box_share.clip(1e-12),
        "borders": (gaps < 0.02).sum(axis=0),
    }


def doubt_of(rows: pa.Table) -> np.ndarray:
    """Returns each row's doubt: the stored one, else an estimate from its score and shape, and 1 for a miss."""
    signs = signs_of_doubt(rows)
    estimate = expit(sum(weight * signs[name] for name, weight in WEIGHTS.items()))
    stored = rows["doubt"].to_numpy()
    doubt = np.where(np.isnan(stored), estimate, stored)
    return np.where(rows["ratio"].to_numpy() > 0, doubt, 1.0)
