"""``nbsupport predict`` and ``nbsupport export``, from a folder that is no project."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from scenes import ellipse, save, store_of
from skimage import data
from vits import shaken

from nbsupport import load_classifier, open_photos
from nbsupport.cli.main import main
from nbsupport.models.checkpoints import save_checkpoint
from nbsupport.models.timm_models import with_head

CLASSES = ["007", "bee", "cow"]
PHOTOS = [Image.fromarray(data.coffee()), Image.fromarray(data.astronaut()[:, :333]), Image.fromarray(data.chelsea())]


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(tmp_path, name="test_resnet", **options):
    torch.manual_seed(0)
    options = {"classes": CLASSES, "size": 32, "crop_fraction": 0.85, "mean": (0.3, 0.4, 0.5)} | options
    model = shaken(load_classifier(name, pretrained=False, **options))
    save_checkpoint(model, tmp_path / "run/model/model.safetensors", {})
    return model


@torch.no_grad()
def logits(model, photo):
    return model(model.preprocessing(photo)[None] / 255)


def test_each_readable_photo_gets_its_label_and_the_others_are_named(tmp_path, capsys):
    model, keys = saved(tmp_path), ["a, b.png", "deep/er/2.PNG", "é.png"]
    for key, photo in zip(keys, PHOTOS, strict=True):
        save(tmp_path / "photos" / key, photo.reduce(4))
    for name in [*(f"broken{number}.jpg" for number in range(7)), "notes.txt"]:
        (tmp_path / "photos" / name).write_text("no picture")
    with pytest.warns(UserWarning, match="7 photos are left out"):
        assert main(["predict", "run/model", "photos", "--out", "new/labels.csv", "--batch-size", "2"]) == 0
    table = pd.read_csv("new/labels.csv", dtype={"label": str})
    best = torch.cat([logits(model, photo.reduce(4)) for photo in PHOTOS]).softmax(1).max(1)
    assert list(table) == ["path", "label", "probability"] and list(table.path) == keys
    assert list(table.label) == [CLASSES[output] for output in best.indices]
    np.testing.assert_allclose(table.probability, best.values, atol=1e-5)
    said = capsys.readouterr().out
    assert "broken6.jpg" in said and "notes.txt" in said and "3 of 10 photos" in said


def test_only_an_unedited_prediction_is_replaced(tmp_path, capsys):
    saved(tmp_path)
    save(tmp_path / "one.png", PHOTOS[0].reduce(8))
    command, out = ["predict", "run/model", "one.png", "--out"], tmp_path / "labels.csv"
    assert main([*command, "labels.csv"]) == main([*command, "labels.csv", "--classes", "a", "b", "c"]) == 0
    shutil.copy(out, "approved.csv")
    assert main([*command, "approved.csv"]) == 1
    for theirs in (out.read_text().replace("one.png,", "one.png,not "), "path,label\none.png,a\n"):
        out.write_text(theirs)
        assert main([*command, "labels.csv"]) == 1 and out.read_text() == theirs
        assert "labels.csv would be lost" in capsys.readouterr().err


@pytest.mark.parametrize("label", ["-1", "+ve", "=x", "@home", "'-1", "'tis"])
def test_predictions_open_as_a_list(tmp_path, label):
    saved(tmp_path)
    save(tmp_path / "photos/-a.png", PHOTOS[0].reduce(8))
    (tmp_path / "names.txt").write_text(f"{label}\n" * 3)
    assert main(["predict", "run/model", "photos", "--out", "photos/found.csv", "--classes", "names.txt"]) == 0
    photos = open_photos("photos/found.csv", None)
    assert (photos.keys, photos.classes) == (["-a.png"], [label])


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_of_photos_is_labelled_but_for_a_sliver(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("nbsupport.photos.folders.user_cache_path", lambda name: tmp_path / "cache")
    saved(tmp_path)
    save(tmp_path / "new/a.png", PHOTOS[0].reduce(8))
    save(tmp_path / "new/sliver.png", Image.new("RGB", (60_000, 1)))
    assert main(["predict", "run/model", shutil.make_archive("new", kind, "new"), "--out", "all.csv"]) == 0
    assert list(pd.read_csv("all.csv").path) == ["a.png"]
    assert main(["predict", "run/model", "new/sliver.png", "--out", "none.csv"]) == 1


@pytest.mark.parametrize("classes", [["007", "010", "1e3"], ["007, 010,1e3"], ["names.txt"]])
def test_the_flags_describe_a_file_of_weights(tmp_path, classes):
    model = saved(tmp_path, std=0.25, interpolation="bicubic")
    torch.save({"state_dict": model.network.state_dict()}, "last.ckpt")
    (tmp_path / "names.txt").write_text("007\r\n010\r\n1e3\r\n\r\n", encoding="utf-8-sig")
    save(tmp_path / "one.bmp", PHOTOS[0])
    flags = "--architecture test_resnet --size 32 --crop-fraction 0.85 --mean 0.3 0.4 0.5 --std 0.25"
    assert main(["predict", "last.ckpt", "one.bmp", "--out", "one.csv", *flags.split(), "--classes", *classes]) == 0
    probability, output = logits(model, PHOTOS[0])[0].softmax(0).max(0)
    row = pd.read_csv("one.csv", dtype={"label": str}).iloc[0]
    assert (row.label, row.probability) == (["007", "010", "1e3"][output], pytest.approx(float(probability), abs=1e-5))


def test_an_audit_takes_the_same_flags(tmp_path, store):
    torch.save(saved(tmp_path).network.state_dict(), "model.pth")
    flags = "--architecture test_resnet --classes cow bee ant --size 32 --mean 0.5 --std 0.5"
    assert main(["audit", "model.pth", str(store.path), "--studies", "centre", *flags.split()]) == 0
    assert set(pd.read_csv("outputs/audit/predictions.csv").prediction) <= {"cow", "bee", "ant"}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_resnet", {"squash": True, "interpolation": "bilinear"}),
        ("test_vit", {"depth": 1, "crop_fraction": 32 / 93}),
    ],
)
def test_timm_gives_our_logits_with_its_own_transform(tmp_path, name, options):
    model = saved(tmp_path, name, **options)
    assert main(["export", "run/model", "--out", "timm"]) == 0
    network = timm.create_model("local-dir:timm", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    for photo in PHOTOS:
        torch.testing.assert_close(network(transform(photo)[None]), logits(model, photo))
    assert network.pretrained_cfg["label_names"] == CLASSES


@pytest.mark.parametrize("kind", ["timm", pytest.param("onnx", marks=pytest.mark.slow)])
def test_one_logit_is_exported_only_as_two(capsys, kind):
    torch.save(timm.create_model("test_resnet", num_classes=1).state_dict(), "one.pth")
    flags = "--architecture test_resnet --classes a b --size 32 --mean 0.5 --std 0.5"
    command = ["export", "one.pth", "--out", "out", *flags.split()]
    if kind == "timm":
        assert main(command) == 1 and "one output for two classes" in capsys.readouterr().err
    else:
        assert main([*command, "--format", "onnx"]) == 0
        (found,) = onnxruntime.InferenceSession("out/model.onnx").run(None, {"photos": np.asarray(PHOTOS[0])[None]})
        assert found.shape == (1, 2)


@pytest.mark.slow
def test_the_timm_folder_needs_no_nbsupport(tmp_path):
    saved(tmp_path)
    assert main(["export", "run/model", "--out", "timm"]) == 0
    code = "import sys; sys.modules['nbsupport'] = None; import timm; timm.create_model('local-dir:timm', True)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("small_cnn", {"width": 4}),
        pytest.param("test_vit", {"squash": True, "interpolation": "bilinear"}, marks=pytest.mark.slow),
    ],
)
def test_onnx_gives_our_logits_from_photos_of_any_size(tmp_path, name, options):
    model = saved(tmp_path, name, **options)
    assert main(["export", "run/model", "--out", "mine.onnx"]) == 0
    session = onnxruntime.InferenceSession("mine.onnx")
    photos = [*PHOTOS, PHOTOS[0].resize((21, 30))]
    ours = torch.cat([logits(model, photo) for photo in photos]).numpy()
    for count, (photo, expected) in enumerate(zip(photos, ours, strict=True), start=1):
        (theirs,) = session.run(None, {"photos": np.stack([photo] * count)})
        np.testing.assert_allclose(theirs, [expected] * count, atol=0.02 * ours.std(0).max())
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == CLASSES


@pytest.mark.parametrize("flags", [[], ["--format", "images", "masks"]])
def test_a_store_becomes_image_folders(tmp_path, store, capsys, flags):
    assert main(["export", str(store.path), "--out", "out", *flags]) == 0
    assert "1 of 18 photos" in capsys.readouterr().out
    for kind in ("originals", "cutouts", "masks", "backgrounds"):
        assert len(list(tmp_path.glob(f"out/{kind}/*/*"))) == len(pd.read_csv(f"out/{kind}/pictures.csv")) == 17
    scene = store[7]
    assert scene.key == "bee/1.jpg"
    assert np.array_equal(Image.open("out/cutouts/bee/1.png"), scene.cutout)
    assert np.array_equal(Image.open("out/masks/bee/1.png"), 255 * scene.mask)
    for kind, picture in (("originals", scene.original), ("backgrounds", scene.background)):
        assert np.abs(np.asarray(Image.open(f"out/{kind}/bee/1.jpg"), float) - picture).mean() < 1


def test_recombined_samples_follow_their_seed_and_namesakes_stay_apart(tmp_path):
    scenes = {key: (PHOTOS[0].resize((40, 40)), ellipse((40, 40), 0.5)) for key in ("a/x/1", "a/y/1", "b/1")}
    store = store_of(tmp_path, scenes)
    pictures = {}
    for out, seed in (("first", "0"), ("again", "0"), ("other", "1")):
        flags = ["--format", "recombined", "--size", "24", "--draws", "2", "--seed", seed]
        assert main(["export", str(store.path), "--out", out, *flags]) == 0
        table = pd.read_csv(f"{out}/recombined/pictures.csv")
        pictures[out] = np.stack([Image.open(f"{out}/recombined/{path}") for path in table.path])
    assert pictures["first"].shape == (6, 24, 24, 3) and len(np.unique(pictures["first"], axis=0)) == 6
    assert np.array_equal(pictures["first"], pictures["again"])
    assert not np.array_equal(pictures["first"], pictures["other"])
    assert open_photos("first/recombined", None).labels == [0, 0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export run/model --out run/model", "already holds model.safetensors"),
        ("export run/model --out out --format masks", "is no store"),
        ("export run/model --out out --format images", "is no store, so it gives no images"),
        ("export run --out out", "these folders: run/model"),
        ("predict . one.png --out out/labels.csv", "small, untrained, run/model"),
        ("export small --out out", "--format onnx"),
        ("export untrained --out out", "untrained head"),
        ("export untrained --out out --format onnx", "untrained head"),
        ("export small --out out --format onnx --interpolation nearest", "lacks Pillow's nearest"),
        ("predict untrained one.png --out out/labels.csv", "untrained head"),
        ("predict run/model nowhere --out out/labels.csv", "There is no nowhere"),
        ("predict run/model one.png --out one.png", "ends in .csv"),
        ("predict run/model one.png --out out/labels.csv --classes a", "several names"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_no_file(tmp_path, capsys, command, message):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    save_checkpoint(with_head(saved(tmp_path), ["a", "b"]), tmp_path / "untrained/model.safetensors", {})
    save_checkpoint(load_classifier("small_cnn", pretrained=False), tmp_path / "small/model.safetensors", {})
    save(tmp_path / "one.png", PHOTOS[0].reduce(8))
    before = files()
    assert main(command.split()) == 1
    assert message in capsys.readouterr().err and files() == before


def test_predict_scores_the_photos_in_folders_of_its_classes(tmp_path, capsys):
    model = saved(tmp_path)
    answer = CLASSES[logits(model, PHOTOS[0]).argmax()]
    other = next(name for name in CLASSES if name != answer)
    for name in (f"{answer}/1", f"{answer}/2", f"{answer}/3", f"{other}/1", "unsorted/1"):
        save(tmp_path / f"photos/test/{name}.png", PHOTOS[0])
    assert main(["predict", "run/model", "photos", "--out", "found.csv"]) == 0
    printed = capsys.readouterr().out
    assert "4 photos whose class is given: 75.0%" in printed and f"{other}: 0.0% of 1" in printed
