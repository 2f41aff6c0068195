"""No audit is lost to a later one, and a run's scores say what they were measured on."""

import json
import shutil

import pandas as pd
import pytest
from planted import Reader, backgrounds, classifier, objects, planted_store
from test_report import experiment, table

from nbsupport import SceneStore, audit
from nbsupport.measure import keep_scores
from nbsupport.show import as_markdown, save_report

pytestmark = pytest.mark.filterwarnings("ignore:.*means little")


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return planted_store(tmp_path_factory.mktemp("planted"), each=4)


@pytest.fixture
def store(planted, tmp_path):
    return SceneStore(shutil.copytree(planted.path, tmp_path / "stores" / "val"))


@pytest.fixture
def runs(tmp_path):
    return {arm: run for arm, (run,) in experiment(tmp_path, "mine", {"plain": [0.7], "foraug": [0.8]}).items()}


def audited(store, names=("plain", "foraug"), studies=("background",), reads=backgrounds, **settings):
    return audit({name: classifier(Reader(reads)) for name in names}, store, studies, resamples=100, **settings)


def files(folder):
    paths = [*folder.glob("*.*"), *folder.glob("figures/*")]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def stored_scores(run):
    return json.loads((run.folder / "scores.json").read_text())


def test_a_second_audit_keeps_the_first_whole_and_the_same_one_makes_no_copy(planted, tmp_path, capsys):
    assert save_report(audited(planted, ["a"]), tmp_path) == tmp_path
    first = files(tmp_path)
    assert audited(planted, ["a"]).save(tmp_path) == tmp_path
    assert files(tmp_path) == first and not (tmp_path / "earlier").exists()
    (tmp_path / "figures" / "mine.png").write_text("the user's")

    audited(planted, ["b"], ["size"]).save(tmp_path)
    (earlier,) = (tmp_path / "earlier").iterdir()
    assert files(earlier) == first and f"is kept in {earlier}\n" in capsys.readouterr().out
    assert set(files(tmp_path)) == {"audit.json", "table.csv", "predictions.csv", "figures/mine.png"}
    assert set(pd.read_csv(tmp_path / "table.csv").model) == {"b"}


@pytest.mark.parametrize("change", [{"reads": objects}, {"draws": 2}, {"seed": 1}, {"max_photos": 6}])
def test_other_weights_or_settings_under_the_same_names_are_another_audit(planted, tmp_path, change):
    audited(planted).save(tmp_path)
    first = files(tmp_path)
    audited(planted, **change).save(tmp_path)
    assert [files(folder) for folder in (tmp_path / "earlier").iterdir()] == [first]


@pytest.mark.parametrize("about", ['{"format": "nbsupport.audit", "version": 1, "models": ["plain"]}', "{damaged"])
def test_an_audit_of_format_1_or_a_damaged_one_is_kept(planted, tmp_path, about):
    (tmp_path / "figures").mkdir()
    for name, text in {"audit.json": about, "table.csv": "old", "figures/centre.png": "old"}.items():
        (tmp_path / name).write_text(text)
    first = files(tmp_path)
    audited(planted).save(tmp_path)
    assert [files(folder) for folder in (tmp_path / "earlier").iterdir()] == [first]


def test_a_smaller_audit_leaves_the_scores_of_a_larger_one(store, runs, tmp_path, capsys):
    keep_scores(audited(store, draws=2), tmp_path, "mine")
    large = runs["plain"].scores
    keep_scores(audited(store, reads=objects), tmp_path, "mine")
    keep_scores(audited(store, studies=["background", "size"], reads=objects, max_photos=3, draws=9), tmp_path, "mine")
    assert large["background_gap"] > 0 and large.items() < runs["plain"].scores.items()
    assert "8 scores stay as they were" in capsys.readouterr().out
    bases = stored_scores(runs["plain"])["measured_on"]
    sizes = [(bases[score]["photos"], bases[score]["draws"]) for score in ("background_gap", "size_bias")]
    assert sizes == [(12, 2), (3, 9)] and bases["size_bias"]["fingerprint"] == store.fingerprint

    keep_scores(audited(store, reads=objects, draws=3), tmp_path, "mine")
    earlier = {each["score"]: each["value"] for each in stored_scores(runs["plain"])["earlier"]}
    assert runs["plain"].scores["background_gap"] == 0 and earlier["background_gap"] == large["background_gap"]


def test_scores_of_format_1_give_way_only_to_an_audit_of_the_whole_store(store, runs, tmp_path):
    document = {"scores": {"background_gap": 0.125}, "notes": {}, "format": "nbsupport.run_scores", "version": 1}
    (runs["plain"].folder / "scores.json").write_text(json.dumps(document))
    keep_scores(audited(store, reads=objects, max_photos=3), tmp_path, "mine")
    assert runs["plain"].scores["background_gap"] == 0.125
    assert "photos that were not recorded" in as_markdown([table(tmp_path, "ours-mine")])
    keep_scores(audited(store, reads=objects), tmp_path, "mine")
    assert runs["plain"].scores["background_gap"] == 0
    assert 0.125 in [each["value"] for each in stored_scores(runs["plain"])["earlier"]]


def test_scores_of_a_store_that_has_changed_do_not_pass_for_current(store, runs, tmp_path):
    keep_scores(audited(store, studies=["background", "size"]), tmp_path, "mine")
    text = as_markdown([table(tmp_path, "ours-mine")])
    assert "audited on 12 photos" in text and "‡" not in text
    store.reject(store[0].key)
    assert "‡ Outdated" in as_markdown([table(tmp_path, "ours-mine")])
    keep_scores(audited(store, max_photos=3), tmp_path, "mine")
    text = as_markdown([table(tmp_path, "ours-mine")])
    assert "audited on 3 photos" in text and "‡" not in text and "size_bias" not in runs["plain"].scores


@pytest.mark.parametrize(
    ("change", "said"),
    [({"max_photos": 6}, "6 photos and on 12 photos"), ({"draws": 2}, "2 draws"), ({"restrict": True}, "restrict=")],
)
def test_the_report_marks_scores_that_were_measured_differently(store, runs, tmp_path, change, said):
    keep_scores(audited(store, ["plain"]), tmp_path, "mine")
    keep_scores(audited(store, ["foraug"], **change), tmp_path, "mine")
    cautions = table(tmp_path, "ours-mine").cells.set_index(["row", "column"]).caution
    assert said in cautions["background_gap", "foraug"] and not cautions["accuracy", "foraug"]
