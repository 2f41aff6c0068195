"""Each photo gets its own group, however the table names it, and each group its accuracy."""

import numpy as np
import pytest
from PIL import Image
from planted import Reader, classifier, objects

from nbsupport import InputError, audit, build_store, open_photos
from nbsupport.measure import group_table, read_groups
from nbsupport.train import get_recipe, new_classifier, train_classifier

NAMES = ["red", "green"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Both splits have the same keys. In val, photos 0 to 3 are bright; in train, photos 4 to 7."""
    folder = tmp_path_factory.mktemp("grouped")
    for split, number, channel in np.ndindex(2, 8, 2):
        photo = np.full((32, 32, 3), 10 * split + number, np.uint8)
        photo[8:24, 8:24, channel] = 255 if (number < 4) == split else 120
        path = folder / ["train", "val"][split] / NAMES[channel] / f"{NAMES[channel]}.{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photo).save(path)
    return folder


def table(folder, path="{split}/{name}/{name}.{number}.png", splits=("train", "val"), file="groups.csv", **options):
    lines = [options.get("header", "path,label,split,Time of day")]
    for split in splits:
        for name in NAMES:
            for number in range(8):
                light = "day" if (number < 4) == (split == "val") else "night"
                listed = path.format(split=split, name=name, number=number)
                lines.append(f"{listed},{name},{split},{light}" + options.get("more", "").format(len(lines)))
    (folder / file).write_text(options.get("saved", str)("\n".join(lines)), encoding=options.get("encoding"))
    return folder / file


EXPECTED = {f"{n}/{n}.{i}.png": f"{n}, {'day' if i < 4 else 'night'}" for n in NAMES for i in range(8)}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"path": "D:\\old\\{split}\\{name}\\{name}.{number}.png"},
        {"path": "./{split}/{name}/{name}.{number}"},
        {"path": "{name}.{number}.png", "splits": ["val"]},
        {"path": "{name}.{number}.png"},
        {"saved": lambda text: text.replace(",", ";").replace("\n", " \r\n"), "encoding": "utf-8-sig"},
        {"saved": lambda text: text.replace(",", "\t"), "encoding": "utf-16"},
        {"header": "My groups\n\nImage ID,Class,Set,Light", "saved": lambda text: text.replace(".png", ".PNG")},
        {"header": "File Name,class,split,group,id", "more": ",{}"},
    ],
)
def test_a_table_may_name_photos_in_any_usual_way(folder, options):
    assert read_groups(table(folder, **options), open_photos(folder, "val")) == EXPECTED


def test_a_spreadsheet_may_have_dropped_the_zeros_of_an_id(tmp_path):
    for key in ("red/007.png", "green/010.png"):
        (tmp_path / key).parent.mkdir()
        Image.new("RGB", (8, 8), key.partition("/")[0]).save(tmp_path / key)
    (tmp_path / "groups.csv").write_text("Unnamed: 0;id;Place\r\n0;7;forêt\r\n1;10.0;lac\r\n", encoding="utf-8")
    groups = read_groups(tmp_path / "groups.csv", open_photos(tmp_path, None))
    assert groups == {"red/007.png": "red, forêt", "green/010.png": "green, lac"}


def test_a_column_is_chosen_after_the_file_or_from_the_list_of_photos(folder):
    listed = table(folder, header="path,label,split,Time of day,id", more=",{}")
    assert read_groups(f"{listed}:Time of day", open_photos(folder, "val")) == EXPECTED
    assert list(read_groups("time of day", open_photos(listed, "val"), listed).values()).count("red, day") == 4
    with pytest.raises(InputError, match="Did you mean 'time_of_day'"):
        read_groups(f"{listed}:time_of_dy", open_photos(folder, "val"))
    with pytest.raises(InputError, match="no file of groups at .*grups.csv"):
        read_groups("grups.csv", open_photos(listed, "val"), listed)


def test_a_row_of_another_split_or_of_several_photos_is_never_taken(folder):
    with pytest.raises(InputError, match="none of the photos"):
        read_groups(table(folder, splits=["train"]), open_photos(folder, "val"))
    with pytest.raises(InputError, match="several groups"):
        read_groups(table(folder, "{name}.{number}.png", header="path,label,part,light"), open_photos(folder, "val"))
    with pytest.warns(UserWarning, match="no group for 1 photos: red/red.0.png"):
        read_groups(table(folder, saved=lambda text: text.replace("val,day", "val,", 1)), open_photos(folder, "val"))


def test_the_table_and_the_audit_find_the_worst_group(folder, tmp_path):
    photos = open_photos(folder, "val")
    by_day = classifier(Reader(objects), size=32)
    always = classifier(Reader(lambda images: images > 0.4), size=32)
    scores = group_table({"a": by_day, "b": always, "seeds": [by_day, always]}, photos, EXPECTED, tmp_path)
    assert list(scores.loc["a"].index[[0, 1, -1]]) == ["all photos", "green, day", "worst group"]
    assert scores.loc["a"].accuracy.tolist() == [50, 100, 0, 100, 0, 0] and scores.loc["a"].photos.sum() == 16 + 16 + 4
    assert scores.loc["seeds"].accuracy["worst group"] == 50 and scores.loc["b"].gain["worst group"] == 100
    assert scores.loc["b"].low["red, day"] == pytest.approx(39.8, abs=3)  # Clopper and Pearson's, for 4 of 4

    store = build_store(photos, tmp_path / "any name", masks=lambda photo, name: photo.max(2) > 100)
    groups = read_groups(table(folder), store)
    with pytest.warns(UserWarning, match="near chance"):
        found = audit({"a": by_day}, store, [], groups=groups).scores("a").value
    assert groups == EXPECTED and found[["group: red, day", "worst_group"]].tolist() == [1, 0]


def test_photos_of_one_class_open_but_are_not_trained_on(folder, tmp_path):
    photos = open_photos(folder, "train")
    recipe = get_recipe("small", size=32)
    start = new_classifier("small_cnn", photos.classes, recipe)
    with pytest.raises(InputError, match="one class only, green"):
        train_classifier(start, photos.subset(range(8)), open_photos(folder, "val"), None, recipe, tmp_path)
