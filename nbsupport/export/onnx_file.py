"""A model as one ONNX file, which resizes, crops and normalises a photo by itself."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from nbsupport.export.agreement import check_agreement
from nbsupport.models.classifier import Classifier, Preprocessing
from nbsupport.plumbing.errors import InputError
from nbsupport.plumbing.weights import from_extra

_OPSET = 18  # the first whose Resize can antialias
_AS_PILLOW = {
    "bilinear": 'mode = "linear", antialias = 1, exclude_outside = 1',
    "bicubic": 'mode = "cubic", antialias = 1, exclude_outside = 1, cubic_coeff_a = -0.5',
}

# Preprocessing.crop in ONNX's text format. Pillow resizes across and then down, and rounds to bytes after each.
_CROP = """
<ir_version: {ir_version}, opset_import: ["" : {opset}]>
crop (uint8[batch, height, width, 3] photos) => (float[batch, 3, {size}, {size}] crops)
<int64[1] resize = {{{resize}}}, int64[1] size = {{{size}}}, int64[2] side_axes = {{2, 3}},
 float black = {{0}}, float white = {{255}}, float half = {{0.5}}>
{{
    planes = Transpose <perm = [0, 3, 1, 2]> (photos)
    pixels = Cast <to = 1> (planes)
    sides = Shape <start = 2> (pixels)
    short_side = ReduceMin (sides)
    stretched = Mul (sides, resize)
    new_sides = Div (stretched, {divisor})
    new_height, new_width = Split <num_outputs = 2> (new_sides)

    across = Resize <axes = [3], {resampling}> (pixels, , , new_width)
    across_rounded = Round (across)
    across_bytes = Clip (across_rounded, black, white)
    down = Resize <axes = [2], {resampling}> (across_bytes, , , new_height)
    down_rounded = Round (down)
    resized = Clip (down_rounded, black, white)

    spare = Sub (new_sides, size)
    spare_float = Cast <to = 1> (spare)
    margin = Mul (spare_float, half)
    margin_rounded = Round (margin)
    starts = Cast <to = 7> (margin_rounded)
    ends = Add (starts, size)
    centre = Slice (resized, starts, ends, side_axes)
    crops = Div (centre, white)
}}
"""


def write_onnx(model: Classifier, path: Path) -> float:
    """Writes the file, runs it, and returns the largest difference of logits.

    It takes ``photos``, RGB as uint8 [B, H, W, 3] of any size, and gives ``logits``. Its metadata has the ``classes``.
    """
    model.check_trained()
    onnx, runtime, _ = (from_extra(name, "onnx", "ONNX") for name in ("onnx", "onnxruntime", "onnxscript"))
    if model.preprocessing.interpolation not in _AS_PILLOW:
        raise InputError(f"ONNX lacks Pillow's {model.preprocessing.interpolation}. Give --interpolation bicubic.")
    network = _network(model)
    crop = onnx.parser.parse_model(_crop_text(model.preprocessing, network.ir_version))
    crop = onnx.compose.add_prefix(crop, "crop/", rename_inputs=False)
    whole = onnx.compose.merge_models(crop, network, io_map=[("crop/crops", "images")])
    onnx.helper.set_model_props(whole, {"classes": json.dumps(model.classes)})
    onnx.save(whole, path, format="protobuf")
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def logits(photo: Image.Image) -> np.ndarray:
        return session.run(["logits"], {"photos": np.asarray(photo)[None]})[0]

    return check_agreement(model, logits, tolerance=0.02)  # a few pixels are rounded the other way


def _network(model: Classifier) -> Any:
    """Returns the model from its crop onwards, for batches of any length."""
    size = model.preprocessing.size
    try:
        program = torch.onnx.export(
            model,
            (torch.zeros(2, 3, size, size),),
            input_names=["images"],
            output_names=["logits"],
            dynamic_shapes=[{0: "batch"}],
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"PyTorch cannot export {model.source['name']} to ONNX: {cause}") from error
    assert program is not None
    return program.model_proto


def _crop_text(preprocessing: Preprocessing, ir_version: int) -> str:
    return _CROP.format(
        ir_version=ir_version,
        opset=_OPSET,
        size=preprocessing.size,
        resize=preprocessing.resize,
        divisor="sides" if preprocessing.squash else "short_side",
        resampling=_AS_PILLOW[preprocessing.interpolation],
    )
