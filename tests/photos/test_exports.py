"""Folders and lists as tools export them, and what is said about them."""

import io
import json
import shutil
import warnings
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pictures import OVAL, labelled, picture, tree
from scenes import save

from nbsupport import InputError, open_photos
from nbsupport.photos import folders, layouts
from nbsupport.photos.groups import groups_of
from nbsupport.photos.tables import read_table

BOTH = "a:ant b:bee"


@pytest.mark.parametrize(
    "names",
    [
        "set/ant/a.jpg set/bee/b.jpg",
        "archive/set/images/ant/a.jpg archive/set/images/bee/b.jpg preview.jpg",
        "ant/a.jpg bee/b.jpg set/ant/a.jpg set/bee/b.jpg",
        "ant/images/a.jpg bee/images/b.jpg",
    ],
)
def test_wrappers_are_no_classes(tmp_path, names):
    assert labelled(open_photos(tree(tmp_path, names, {"notes/README.md": ""}), None)) == BOTH


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("ant/a.jpg", ["ant"]),
        ("set/ant/a.jpg", ["ant"]),
        ("ant/images/a.jpg", ["ant"]),
        ("ant/a.jpg ant/b.jpg ant/more/c.jpg", ["ant"]),
        ("bullet_train/x/a.jpg test_tube/x/b.jpg", ["bullet_train", "test_tube"]),
        ("train/images/a.jpg bus/images/b.jpg", ["bus", "train"]),
        ("mask/1.jpg no_mask/1.jpg no_mask/1_mask.jpg", ["mask", "no_mask"]),
    ],
)
def test_what_only_looks_like_a_wrapper_a_split_or_a_mask(tmp_path, names, classes):
    photos = open_photos(tree(tmp_path, names), None)
    assert photos.classes == classes and len(photos) == len(names.split())


@pytest.mark.parametrize(
    ("train", "other", "split"),
    [
        ("Train Data/{}", "ValSet/{}", "val"),
        ("trainset/{}", "testset/{}", "test"),
        ("bugs_train/bugs_train/{}", "bugs_valid/bugs_valid/{}", "val"),
        ("set/set/TRAIN/{}", "set/set/dev/{}", "val"),
        ("training_data/train/{}", "training_data/evaluation/{}", "val"),
        ("train2019/images/{}", "final-test/{}", "test"),
        ("{}/train", "{}/validation", "val"),
        ("train_val/{}", "test/{}", "test"),
    ],
)
def test_splits_under_other_names(tmp_path, train, other, split):
    for folder, name, label in [(train, "a", "ant"), (train, "b", "bee"), (other, "c", "ant"), (other, "d", "bee")]:
        save(tmp_path / folder.format(label) / f"{name}.jpg", picture(name))
    assert labelled(open_photos(tmp_path, "train")) == BOTH
    assert labelled(open_photos(tmp_path, split)) == "c:ant d:bee"


@pytest.mark.parametrize("stray", ["docs/banner.png", "test/test/x.jpg"])
def test_a_wrapper_of_splits_may_have_neighbours(tmp_path, stray):
    tree(tmp_path, f"set/set/train/ant/a.jpg set/set/train/bee/b.jpg set/set/valid/bee/c.jpg {stray}")
    assert [labelled(open_photos(tmp_path, split)) for split in ("train", "val")] == [BOTH, "c:bee"]


def test_folders_inside_the_classes_are_named(tmp_path, capsys):
    open_photos(tree(tmp_path, "colour/ant/a.jpg grey/ant/b.jpg grey/images/c.jpg"), None)
    assert "deeper folders are no classes: colour/ant/, grey/ant/\n" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("folder", "name", "text", "expected"),
    [
        ("part_", "labels.csv", "id,label\na,ant\nb,bee\nc,ant", "a:ant b:bee c:ant"),
        ("", "corrections.csv", "id,label\na,1\nb,2", "a:1 b:1 c:2"),
        ("grade_", "groups.csv", "id,ward\na,x\nb,y\nc,x", "a:grade_1 b:grade_1 c:grade_2"),
        ("grade_", "metadata.csv", "id,ward\na,x\nb,y\nc,x", "a:grade_1 b:grade_1 c:grade_2"),
        ("kind_", "metadata.csv", "id,y,split\na,ant,train\nb,ant,val\nc,bee,train", "a:ant c:bee"),
    ],
)
def test_when_a_list_overrules_folders(tmp_path, folder, name, text, expected):
    tree(tmp_path, f"{folder}1/a.jpg {folder}1/b.jpg {folder}2/c.jpg", {name: text})
    assert labelled(open_photos(tmp_path, "train", holdout=0)) == expected


def test_rows_without_a_label_and_the_floats_that_they_cause(tmp_path, capsys):
    files = {"train.csv": "id,label\n1,0\n2,1", "val.csv": "id,label\n3.0,1.0\n4.0,"}
    assert labelled(open_photos(tree(tmp_path, "x/1.jpg x/2.jpg x/3.jpg x/4.jpg", files), "val")) == "3:1"
    assert "without a label: 4.jpg" in capsys.readouterr().out


def test_eval_takes_the_free_split_and_two_folders_for_one_are_refused(tmp_path):
    tree(tmp_path, "train/ant/a.jpg train/bee/b.jpg train_extra/ant/x.jpg dev/ant/deep/c.jpg eval/Bee/d.jpg")
    assert [labelled(open_photos(tmp_path, split)) for split in ("train", "val", "test")] == [BOTH, "c:ant", "d:bee"]
    with pytest.raises(InputError, match="dev, valid could be the val split"):
        open_photos(tree(tmp_path, "valid/ant/e.jpg"))


def test_both_encodings_of_an_accent_are_one_name(tmp_path):
    tree(tmp_path, "train/be\u0302te/e\u0301.jpg train/b\xeate/b.jpg train/ant/a.jpg val/be\u0302te/c.jpg")
    assert open_photos(tmp_path, "train").labels == [0, 1, 1] and open_photos(tmp_path, "val").labels == [1]
    tree(tmp_path, "", {"list.csv": "path,label\ntrain/ant/A.JPG,ant\nval/b\xeate/c.jpg,bee"})
    assert labelled(open_photos(tmp_path / "list.csv", None)) == "a:ant c:bee"


COCO = {
    "images": [{"id": 1, "file_name": "a.jpg"}, {"id": 2, "file_name": "b.jpg"}],
    "categories": [{"id": 1, "name": "ant"}, {"id": 2, "name": "bee"}],
    "annotations": [
        {"image_id": image, "category_id": category, "area": area}
        for image, category, area in [(1, 1, 9), (1, 2, 4), (2, 2, 4)]
    ],
}
BOXES = COCO | {
    "annotations": [
        {"image_id": image, "category_id": category, "bbox": [0, 0, side, side]}
        for image, category, side in [(1, 1, 0.5), (1, 2, 0.1), (2, 1, 0.1), (2, 2, 0.5)]
    ]
}
BARE = COCO | {"annotations": [{"image_id": 1, "category_id": category} for category in (1, 2)]}
TASKS = [
    {"id": 1, "data": {"image": f"/data/upload/3/0badcafe-{name}.jpg"}, "annotations": [{"result": [{"value": value}]}]}
    for name, value in [("a", {"choices": ["ant"]}), ("b", {"choices": ["bee"]})]
]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("labels.csv", "id,kind\na,ant\nb,bee"),
        ("labels.csv", "lesion_id,image_id,dx,dx_type,age\n1,a,ant,x,3\n2,b,bee,x,4"),
        ("labels.csv", "Image list, May\n,Image Name,Class Label\n0,a.JPG,ant\n1,b.jpg,bee"),
        ("labels.csv", "filename,label\nC:\\Users\\me\\bugs\\a.jpg,ant\nC:\\Users\\me\\bugs\\b.jpg,bee"),
        ("labels.csv", "choice,id,image\nant,1,/data/local-files/?d=my%20bugs/a.jpg\nbee,2,s3://bugs/b.jpg"),
        ("labels.tsv", "image\tant\tbee\ty\na\t1.0\t0.0\t0.0\nb\t0.0\t1.0\t0.0"),
        ("metadata.jsonl", '{"file_name": "pics/a.jpg", "label": "ant"}\n{"file_name": "pics/b.jpg", "label": "bee"}'),
        ("export.json", json.dumps(TASKS)),
        ("annotations/instances.json", json.dumps(COCO)),
        ("boxes.json", json.dumps(BOXES)),
    ],
)
def test_a_list_opens_by_itself_and_from_its_folder(tmp_path, name, text):
    tree(tmp_path, "pics/a.jpg pics/b.jpg", {name: text})
    assert labelled(open_photos(tmp_path / name, None)) == labelled(open_photos(tmp_path, None)) == BOTH


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (
            "train/a.jpg train/b.jpg valid/a.jpg",
            {
                "train/_classes.csv": "filename, ant, bee\na.jpg, 1, 0\nb.jpg, 0, 1",
                "valid/_classes.csv": "filename, bee, Unlabeled\na.jpg, 1, 0",
            },
        ),
        (
            "train_images/a.jpg train_images/b.jpg val_images/a.jpg test_images/c.jpg",
            {"train.csv": "id,label\na,ant\nb,bee", "val.csv": "id,label\na,bee", "test.csv": "id,size\nc,3\n"},
        ),
        ("x/a.jpg x/b.jpg x/a.png", {"train.csv": "file,y\na.jpg,ant\nb.jpg,bee", "dev.csv": "file,y\na.png,bee"}),
        ("train/a.jpg train/b.jpg more/a.jpg", {"train.csv": "id,y\na,ant\nb,bee", "val.csv": "id,y\nmore/a,bee"}),
        ("train/ant/a.jpg train/bee/b.jpg val/a.jpg", {"Val.csv": "Path,ClassId\nval/a.jpg,bee"}),
        (
            "one/a.jpg one/b.jpg two/a.jpg",
            {"metadata.csv": "path,label,is_valid\none/a.jpg,ant,False\none/b.jpg,bee,False\ntwo/a.jpg,bee,True"},
        ),
    ],
)
def test_lists_in_a_folder_label_its_splits(tmp_path, names, files):
    tree(tmp_path, names, files)
    assert [labelled(open_photos(tmp_path, split)) for split in ("train", "val")] == [BOTH, "a:bee"]


def test_ids_that_lost_their_zeros_and_made_up_answers(tmp_path):
    files = {"labels.csv": "id,label\n1,ant\n20,bee", "sample_submission.csv": "id,label\n3,ant"}
    tree(tmp_path, "train/001.jpg train/020.jpg test/001.jpg test/3.jpg", files)
    assert open_photos(tmp_path / "labels.csv", None).keys == ["train/001.jpg", "train/020.jpg"]
    with pytest.raises(InputError, match="no labels"):
        open_photos(tmp_path, "test")


def test_a_missing_photo_is_not_replaced_by_its_namesake(tmp_path):
    tree(tmp_path, "bee/1.jpg", {"list.csv": "path,label\n/old/ant/1.jpg,ant\n/old/bee/1.jpg,bee"})
    with pytest.raises(InputError, match="lacks 1 of the 2 photos that are listed: old/ant/1.jpg"):
        open_photos(tmp_path / "list.csv", None)


def test_a_listed_photo_that_is_missing_is_refused_with_its_split(tmp_path):
    rows = "path,label,split\nx/a.jpg,ant,train\nx/b.jpg,bee,train\nx/c.jpg,ant,val\nx/gone.jpg,bee,val"
    tree(tmp_path, "x/a.jpg x/b.jpg x/c.jpg", {"list.csv": rows})
    for path in (tmp_path, tmp_path / "list.csv"):
        assert labelled(open_photos(path, "train")) == BOTH
        with pytest.raises(InputError, match="lacks 1 of the 2 .*gone.jpg.*list.csv"):
            open_photos(path, "val")


@pytest.mark.parametrize(
    ("names", "files", "cause"),
    [
        ("train/a.jpg test/b.jpg", {}, "no labels"),
        ("images/a.jpg", {"labels.csv": "file,ant,bee\na.jpg,1,1"}, "labels.csv has no column with one label"),
        ("train/a.jpg", {"train/metadata.csv": "file_name,text\na.jpg,An ant"}, "metadata.csv has no column"),
        ("x/a.jpg", {"1.csv": "file,y\na.jpg,ant", "2.csv": "file,y\na.jpg,bee"}, "2.csv and another list differ"),
        ("images/a.jpg images/a.bmp", {"1.csv": "id,y\na,ant"}, "could be any of"),
        ("train/Ant/a.jpg train/ant/b.jpg val/ant/c.jpg", {}, "only in case.*'Ant' and 'ant'"),
        ("x/a.jpg x/b.jpg", {"l.csv": "file,y\na.jpg,red ant\nb.jpg,Red_Ant"}, "'Red_Ant' and 'red ant'"),
        ("x/a.jpg x/b.jpg", {"l.csv": "file,y\na.jpg,1\nb.jpg,1.0"}, "'1' and '1.0'"),
        ("images/a.jpg", {"c.json": json.dumps(BARE)}, "c.json gives a.jpg several categories, and no area"),
        ("", {"ant/1.dcm": ""}, r"\.dcm"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, names, files, cause):
    with pytest.raises(InputError, match=cause):
        open_photos(tree(tmp_path, names, files))


@pytest.mark.parametrize(
    "mask",
    [
        "ant/{}_mask.png",
        "ant/{}-seg2.bmp",
        "ant/mask_{}.jpg",
        "ant/{}.png",
        "ant/{}_m.png",
        "masks/ant/{}.png",
        "ant_GT/{}.png",
    ],
)
def test_masks_among_the_photos_are_no_photos(tmp_path, mask):
    save(tree(tmp_path, "ant/a.jpg bee/b.jpg") / mask.format("a"), OVAL)
    assert labelled(open_photos(tmp_path, None)) == BOTH


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_opens_and_is_never_stale(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(folders, "user_cache_path", lambda name: tmp_path / "cache")
    for names, expected in [("set/ant/a.jpg set/bee/b.jpg", BOTH), ("set/bee/c.jpg", f"{BOTH} c:bee")]:
        archive = shutil.make_archive(tmp_path / "bugs", kind, tree(tmp_path / "source", names))
        assert labelled(open_photos(archive, None)) == expected
    with open(archive, "r+b") as file:
        file.truncate(900)
    with pytest.raises(InputError, match="Cannot unpack .*bugs"):
        open_photos(archive, None)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_is_announced_and_may_not_swell(tmp_path, monkeypatch, capsys, kind):
    monkeypatch.setattr(folders, "user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(folders, "ALWAYS_ALLOWED", 100_000)
    source = tree(tmp_path / "source", "ant/a.jpg bee/b.jpg", {"notes.md": "0" * 2_000_000})
    with pytest.raises(InputError, match="bugs.*past the limit.*Unpack it"):
        open_photos(shutil.make_archive(tmp_path / "bugs", kind, source), None)
    assert not list(tmp_path.glob("cache/archives/*/*"))
    (source / "notes.md").unlink()
    open_photos(shutil.make_archive(tmp_path / "bugs", kind, source), None)
    assert f"MB) into {tmp_path / 'cache/archives'}" in capsys.readouterr().out


def test_a_zip_stays_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "user_cache_path", lambda name: tmp_path / "cache")
    with zipfile.ZipFile(tmp_path / "bugs.zip", "w") as file:
        for name, member in [("a", "ant\\a.jpg"), ("b", "../bee/b.jpg")]:
            file.write(save(tmp_path / f"{name}.jpg", picture(name)), member)
    assert labelled(open_photos(tmp_path / "bugs.zip", None)) == BOTH


@pytest.mark.parametrize("name", ["{}.parquet", "default/{}/0000.parquet", "plain_text/{}-00000-of-00001.parquet"])
def test_parquet_files_with_plain_bytes_and_words_for_labels(tmp_path, name):
    for split, labels in {"train": ["bee", "ant"], "validation": ["bee"]}.items():
        cells = []
        for label in labels:
            picture(split + label).save(content := io.BytesIO(), "PNG")
            cells.append(content.getvalue())
        (tmp_path / name.format(split)).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(
            pa.table({"number": range(len(cells)), "jpg": cells, "category": labels}), tmp_path / name.format(split)
        )
    photos = open_photos(tmp_path, "val")
    assert (photos.classes, photos.labels) == (["ant", "bee"], [1]) and photos[0][0] == picture("validationbee")


def test_the_summary_is_printed_once_and_again_after_a_change(tmp_path, capsys):
    names = "Training/ant/a.jpg Training/ant/b.jpg Training/bee/c.jpg Training/loose.jpg Testing/bee/d.jpg extra/e.jpg"
    root = tree(tmp_path / "bugs", names, {"labels.csv": "", "Training/bee/f.NEF": "", "Training/Thumbs.db": ""})
    save(root / "Training/ant/a_mask.png", OVAL)
    with pytest.warns(UserWarning, match=r"not read: f\.NEF"):
        for split in ("train", "val", "test"):
            open_photos(root, split)
    assert capsys.readouterr().out.splitlines() == [
        "bugs: class folders in Training/, Testing/",
        "  2 classes: ant (2), bee (2)",
        "  train: 2 photos; val: 1 photo, held out of train; test: 1 photo",
        "  passed over, beside the splits: extra/",
        "  passed over, in no format that is read: f.NEF",
        "  passed over, not read for labels, since there are class folders: labels.csv",
        "  passed over, taken for masks: a_mask.png",
        "  passed over, without a label: loose.jpg",
    ]
    (root / "Training/bee/f.NEF").unlink()
    open_photos(root)
    assert "2 classes" in capsys.readouterr().out


def test_a_photo_that_a_list_leaves_out_is_named(tmp_path, capsys):
    tree(tmp_path, "x/a.jpg x/b.jpg x/c.jpg x/d.jpg", {"l.csv": "file,ant,bee\nx/a.jpg,1,0\nx/b.jpg,0,1\nx/c.jpg,0,0"})
    for path in (tmp_path, tmp_path / "l.csv"):
        assert labelled(open_photos(path, None)) == BOTH
        assert "without a label: c.jpg, d.jpg\n" in capsys.readouterr().out


def test_identical_photos_are_reported_across_splits_and_classes(tmp_path, monkeypatch, capsys):
    tree(tmp_path, "train/ant/a.jpg train/bee/b.jpg val/ant/c.jpg", {"train/ant/0.jpg": "", "val/bee/0.jpg": ""})
    shutil.copy(tmp_path / "val/ant/c.jpg", tmp_path / "val/ant/harmless.jpg")
    with warnings.catch_warnings(action="error"):
        open_photos(tmp_path)
    shutil.copy(tmp_path / "train/ant/a.jpg", tmp_path / "val/ant/seen.jpg")
    shutil.copy(tmp_path / "train/bee/b.jpg", tmp_path / "train/ant/torn.jpg")
    with pytest.warns(UserWarning, match=r"a.jpg \(train\) = ant/seen.jpg \(val\), ant/torn.jpg \(train\) = bee/b.jpg"):
        assert open_photos(tmp_path, "val").keys == ["ant/c.jpg", "ant/harmless.jpg", "bee/0.jpg"]
    assert "copies of training photos: seen.jpg" in capsys.readouterr().out
    shutil.copytree(tmp_path / "train/bee", tmp_path / "test/bee")
    with pytest.warns(UserWarning, match=r"bee/b.jpg \(test\)"):
        assert len(open_photos(tmp_path, "test")) == 1
    monkeypatch.setattr(layouts, "MOST_PHOTOS", 3)
    open_photos(tmp_path)
    assert "not looked for" in capsys.readouterr().out


@pytest.mark.parametrize(
    "content",
    [
        "class\tname\r\n007\tbête, noire\r\n".encode("utf-16-le"),
        'sep=;\r\n"Class";"Name";\r\n="007";bête, noire;\r\n;;\r\n\x1a'.encode("utf-16"),
        'Unnamed: 0,class\xa0,name\n0,\u200b007,"bête, noire"'.encode("utf-8-sig"),
    ],
)
def test_a_table_however_a_spreadsheet_saved_it(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    (row,) = read_table(tmp_path / "t.csv", ["class"], ["name"])
    assert (row["class"], row["name"]) == ("007", "bête, noire")


@pytest.mark.parametrize(
    ("label", "encoding"), [("狗", "gbk"), ("кот", "cp1251"), ("łąka", "cp1250"), ("bête", "cp1252")]
)
def test_a_code_page_is_not_guessed(tmp_path, label, encoding):
    (tree(tmp_path, "a.jpg") / "l.csv").write_text(f"path,label\na.jpg,{label}", encoding=encoding)
    for path in (tmp_path, tmp_path / "l.csv"):
        with pytest.raises(InputError, match="l.csv is not encoded as UTF-8"):
            open_photos(path, None)


def test_two_spellings_of_a_group_are_refused(tmp_path):
    tree(tmp_path, "ant/a.jpg bee/b.jpg", {"g.csv": "path,place\nant/a.jpg,Leaf\nbee/b.jpg,leaf"})
    with pytest.raises(InputError, match="Groups in .*g.csv differ only in case.*'Leaf' and 'leaf'"):
        groups_of(open_photos(tmp_path, None), tmp_path / "g.csv")


def test_a_group_s_row_goes_to_its_own_photo_past_folders_like_images_or_mask(tmp_path):
    rows = "path,place\ntrain/images/mask/1.jpg,in\nval/images/mask/1.jpg,out\nval/images/none/1.jpg,in"
    names = " ".join(f"{split}/images/{name}/1.jpg" for split in ("train", "val") for name in ("mask", "none"))
    photos = open_photos(tree(tmp_path, names, {"g.csv": rows}), "val")
    assert groups_of(photos, tmp_path / "g.csv") == {"mask/1.jpg": "mask, out", "none/1.jpg": "none, in"}


def test_a_workbook_is_named_as_one(tmp_path):
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w") as file:
        file.writestr("xl/workbook.xml", "")
    with pytest.raises(InputError, match="workbook. Save it as CSV"):
        read_table(tmp_path / "t.xlsx", ["class"], [])


def test_lists_of_splits_divide_class_folders(tmp_path):
    lists = {"train.csv": "path,label\nant/a.jpg,ant\nbee/b.jpg,bee", "val.csv": "path,label\nant/c.jpg,ant"}
    tree(tmp_path, "ant/a.jpg bee/b.jpg ant/c.jpg", lists)
    assert labelled(open_photos(tmp_path, "train")) == BOTH and labelled(open_photos(tmp_path, "val")) == "c:ant"


@pytest.mark.parametrize(
    "files",
    [
        {"l.csv": "name,label,is_valid\nant/a.jpg,ant,False\nbee/b.jpg,bee,False\nant/c.jpg,ant,True"},
        {"l.tsv": "file\tclass\tsubset\na.jpg\tant\ttrain\nb.jpg\tbee\ttrain\nc.jpg\tant\tdev"},
        {"train_labels.csv": "id,label\na,ant\nb,bee", "val_labels.csv": "id,label\nc,ant", "val.txt": "c.jpg 0"},
    ],
)
def test_any_list_with_splits_divides_class_folders(tmp_path, files):
    tree(tmp_path, "ant/a.jpg bee/b.jpg ant/c.jpg", files)
    assert [labelled(open_photos(tmp_path, split)) for split in ("train", "val")] == [BOTH, "c:ant"]


@pytest.mark.parametrize("folder", ["", "images/"])
@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "ant/a.jpg 0\nbee/b.jpg 1", "val.txt": "ant/c.jpg 0"},
        {"splits/testlist.txt": "ant/c\n"},
        {"test.csv": "path,label\nant/c.jpg,ant"},
        {"folds.csv": "path,split\nant/a.jpg,train\nant/c.jpg,val"},
        {"splits.json": '{"train": ["ant/a.jpg"], "val": ["ant/c.jpg"]}'},
        {"l.csv": "path,label,is_valid\nant/a.jpg,ant,no\nant/c.jpg,ant,yes"},
        {"l.csv": "path,label,is_train\nant/a.jpg,ant,1\nant/c.jpg,ant,0"},
    ],
)
def test_splits_that_are_not_read_are_not_ignored(tmp_path, folder, files):
    tree(tmp_path / folder, "ant/a.jpg bee/b.jpg ant/c.jpg")
    with pytest.raises(InputError, match=f"{max(files)} seems to divide the photos"):
        open_photos(tree(tmp_path, "", files))


def test_a_list_may_set_apart_photos_of_the_training_folder(tmp_path):
    with pytest.raises(InputError, match="val.txt seems to divide"):
        open_photos(tree(tmp_path, "train/ant/a.jpg train/bee/b.jpg", {"splits/val.txt": "train/ant/a.jpg 0"}))


def test_notes_beside_class_folders_give_no_splits(tmp_path):
    files = {"test.txt": "It works", "val_predictions.csv": "path,label\nant/a.jpg,bee", "README.txt": "No split"}
    assert labelled(open_photos(tree(tmp_path, "ant/a.jpg bee/b.jpg", files), None)) == BOTH


@pytest.mark.parametrize("strays", ["figures/x.png", "docs/plots/x.png samples/y.jpg"])
def test_a_wrapper_beside_other_pictures_is_no_class(tmp_path, strays):
    tree(tmp_path, f"bugs/ant/a.jpg bugs/bee/b.jpg bugs/bee/c.jpg {strays}")
    with pytest.raises(InputError, match="bugs could be a class, or hold the classes"):
        open_photos(tmp_path, None)
