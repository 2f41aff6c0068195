"""The ``lama`` preset's back ends against transformers' own pipelines, on small random models of the same classes."""

import numpy as np
import pytest
import torch
import transformers as hf
from scenes import save
from skimage import data
from test_segment import CPU, FakeLama

from nbsupport import build_store, open_photos
from nbsupport.segment.candidates import iou
from nbsupport.segment.networks import GroundingDino, Sam
from nbsupport.segment.settings import resolve

PHOTO = data.coffee()[::4, ::4].copy()


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    torch.manual_seed(0)
    # Grounding DINO finds [CLS], [SEP] and the full stop by their ids in BERT's vocabulary.
    words = [f"[unused{i}]" for i in range(1100)]
    special = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1010: ","}
    for index, word in (special | dict(enumerate(["a", "cup", "mug", "type", "of"], 1037))).items():
        words[index] = word
    tokenizer = hf.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    config = hf.GroundingDinoConfig(
        backbone_config=hf.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4]),
        text_config={"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 1100},
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        encoder_ffn_dim=32,
        decoder_ffn_dim=32,
        num_queries=6,
    )
    hf.GroundingDinoForObjectDetection(config).save_pretrained(folder / "dino")
    hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(), tokenizer).save_pretrained(folder / "dino")
    vision = {
        "hidden_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "mlp_dim": 16,
        "initializer_range": 0.02,
    }
    hf.SamModel(hf.SamConfig(vision_config=vision | {"global_attn_indexes": []})).save_pretrained(folder / "sam")
    torch.jit.script(FakeLama()).save(folder / "lama.pt")
    return {"detector_weights": str(folder / "dino"), "segmenter_weights": str(folder / "sam"), "detector_size": 160}


@torch.no_grad()
def test_grounding_dino_keeps_the_boxes_that_transformers_does(tiny):
    detector = GroundingDino(resolve("lama", tiny), CPU)
    prompts = ["a cup, a type of mug.", "a mug."]
    for prompt, ours in zip(prompts, detector([PHOTO], [prompts])[0], strict=True):
        inputs = detector.processor(
            PHOTO, prompt, size={"shortest_edge": 160, "longest_edge": 266}, return_tensors="pt"
        )
        (theirs,) = detector.processor.post_process_grounded_object_detection(
            detector.model(**inputs), inputs.input_ids, threshold=0.3, target_sizes=[PHOTO.shape[:2]]
        )
        boxes = theirs["boxes"].numpy().clip(0, [150, 100, 150, 100])
        assert len(boxes) and np.allclose(np.sort(ours.boxes, 0), np.sort(boxes, 0), atol=0.05)
        assert np.allclose(ours.scores, np.sort(theirs["scores"])[::-1], atol=1e-3)


@torch.no_grad()
def test_sam_gives_the_union_of_the_masks_that_transformers_does(tiny, monkeypatch):
    monkeypatch.setenv("NBSUPPORT_PRECISION", "float32")
    sam, processor = Sam(resolve("lama", tiny), CPU), hf.SamProcessor(hf.SamImageProcessor())
    boxes = np.array([[40.0, 5, 105, 75], [10, 50, 60, 90]])
    inputs = processor(PHOTO, input_boxes=[boxes.tolist()], return_tensors="pt")
    logits = sam.model(inputs.pixel_values, input_boxes=inputs.input_boxes.float()).pred_masks
    (theirs,) = processor.post_process_masks(logits, inputs.original_sizes, inputs.reshaped_input_sizes)
    ours = sam([PHOTO], [boxes])[0]
    assert 0 < ours.mean() < 1 and iou(~ours, ~theirs.any(1).numpy()) > 0.99


def test_the_preset_builds_a_store(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("LAMA_MODEL", tiny["detector_weights"].removesuffix("dino") + "lama.pt")
    save(tmp_path / "photos/n07920052/1.png", PHOTO)
    photos = open_photos(tmp_path / "photos", None)
    scene = build_store(photos, tmp_path / "store", preset="lama", judges=["resnet18.a1_in1k"], **tiny)[0]
    assert ", a type of " in scene.prompt
    assert np.median(np.asarray(scene.background)[scene.mask]) == pytest.approx(51, abs=2)
