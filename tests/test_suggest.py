"""Choosing texts to label, the sheet's way back into training, and the scores that are claimed on it."""

import csv
import json
import pickle
import re
import zipfile

import numpy as np
import pytest
from python_calamine import CalamineWorkbook
from support import tagged, textjury, tiny_encoder, topics, write_csv

from textjury import TextClassifier, load
from textjury.analysis.suggest import herd, suggest
from textjury.arrays import strings
from textjury.data.dataset import ReadOptions
from textjury.data.inputs import read_inputs
from textjury.data.memory import as_dataset
from textjury.errors import HubUnreachableError, InputError
from textjury.experiment.plan import Plan
from textjury.experiment.trial import run_trial
from textjury.io.table import batch_of
from textjury.io.write import write_batches
from textjury.io.xlsx import Form

FAST = ("--preset", "fast")


def read_sheet(path):
    if path.suffix == ".xlsx":
        header, *rows = (
            CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False).to_python()
        )
        return [dict(zip(header, row, strict=True)) for row in rows]
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


def fill_in(path, labels, column="label"):
    """Write labels into the first rows."""
    rows = read_sheet(path)
    for row, label in zip(rows, labels, strict=False):
        row[column] = label
    if path.suffix == ".xlsx":
        form = Form([], column, ["class0"], several=False)
        write_batches([batch_of([list(row.values()) for row in rows], list(rows[0]))], path, form)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([list(rows[0]), *(row.values() for row in rows)])
    else:
        path.write_text("\n".join(map(json.dumps, rows)))


def results_of(run):
    return json.loads((run / "results.json").read_text())


def test_herding_equals_plain_greedy_search():
    random = np.random.default_rng(0)
    points = random.normal(size=(70, 5)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    weights, similarity, chosen = random.random(60), np.maximum(points[:60] @ points.T, 0) ** 2, []
    for _ in range(12):
        coverage = [similarity[:, [*range(60, 70), *chosen, row]].max(axis=1) @ weights for row in range(60)]
        chosen.append(int(np.argmax(coverage)))
    assert herd(points[:60], points[60:], weights, 12).tolist() == chosen


def test_first_picks_cover_the_topics_without_an_encoder():
    random = np.random.default_rng(0)
    kinds = np.repeat(np.arange(8), [250, 150, 50, 30, 30, 30, 30, 30])
    texts = [" ".join(f"{'abcdefgh'[kind] * 4}{n}" for n in random.choice(9, 6)) for kind in kinds]
    positions, picked = TextClassifier("fast").suggest(texts, 15, return_picked=True)
    assert set(kinds[positions[picked]]) == set(range(8))
    assert np.flatnonzero(~picked).tolist() == [2, 7, 12]


def test_later_picks_are_texts_in_doubt():
    texts, labels = topics(600, seed=1)
    unclear = [
        f"{text} cue{1 - row % 2}x0 cue{1 - row % 2}x1" for row, text in enumerate(topics(60, seed=2)[0])
    ]
    fitted = TextClassifier("fast").fit(texts[:100], labels[:100])
    positions, picked = fitted.suggest(texts + unclear, 10, return_picked=True)
    assert positions.min() >= 100
    assert (positions[picked] >= 600).mean() >= 0.75


def test_texts_are_compared_by_an_encoder_if_there_is_one(monkeypatch):
    texts, labels = topics(120, classes=3)
    classifier = TextClassifier(models=["ngram", "embed"], encoder=tiny_encoder())
    monkeypatch.setattr("textjury.models.linear.lsa.Lsa", None)
    first = classifier.suggest(texts, 30)
    classifier.fit([texts[row] for row in first], [labels[row] for row in first])
    assert len({*first, *classifier.suggest(texts, 30)}) == 60


def test_without_the_hub_texts_are_compared_by_their_words(default_with_encoders, monkeypatch):
    def locate(name, *rest):
        raise HubUnreachableError(f"{name} could not be fetched.")

    monkeypatch.setattr("textjury.hub.locate", locate)
    texts = topics(60)[0]
    with pytest.warns(UserWarning, match="by their words"):
        assert (
            TextClassifier().suggest(texts, 9).tolist() == TextClassifier("fast").suggest(texts, 9).tolist()
        )
    with pytest.raises(InputError, match="could not be fetched"):
        TextClassifier(encoder="owner/name").suggest(texts, 9)


def test_random_rows_are_a_uniform_sample():
    texts = strings(f"a {'rare' if row < 10 else 'common'} text {row}" for row in range(40))
    found = [suggest(texts, 10, encoder=False, seed=seed) for seed in range(100)]
    drawn = np.concatenate([each.positions[~each.picked] for each in found])
    assert 0.17 < (drawn < 10).mean() < 0.33
    assert all(len(set(each.positions)) == 10 for each in found)


@pytest.mark.parametrize(
    "texts", [["a", "b", "c"], ["!", "?", "😀", "1", "2 3"], ["送餐", "太慢", "很好"] * 9]
)
def test_tiny_pools_work(texts):
    for n in (1, 2):
        assert len(set(TextClassifier("fast").suggest(texts, n))) == n
    with pytest.raises(InputError, match="1 to 5,000"):
        TextClassifier("fast").suggest(texts, 0)


def test_no_labelled_text_or_near_duplicate_is_suggested(tmp_path):
    random = np.random.default_rng(0)
    long = [" ".join(f"word{n}" for n in random.integers(999, size=80)) for _ in range(3)]
    texts, labels = topics(1100)
    write_csv(tmp_path / "data.csv", [*texts, long[0]], [*labels, "class0"])
    textjury("train", tmp_path / "data.csv", *FAST, "-o", tmp_path / "run")
    assert results_of(tmp_path / "run")["data"]["testing"] == "held out"
    copies = [*(text.upper() + "!" for text in texts), *(f"{text} thanks" for text in long), "", "New?"]
    pool = [*copies, "new", long[1], long[2]]
    write_csv(tmp_path / "pool.csv", pool, [""] * (len(pool) - 2) + ["class1", ""])
    done = textjury("suggest", tmp_path / "pool.csv", "--run", tmp_path / "run", "-o", tmp_path / "s.csv")
    assert sorted(row["text"][:3].lower() for row in read_sheet(tmp_path / "s.csv")) == ["new", "wor"]
    assert any(row["text"].startswith(long[2]) for row in read_sheet(tmp_path / "s.csv"))
    assert "Only 2 distinct texts are left" in done.err
    assert (
        "labelled"
        in textjury("suggest", tmp_path / "data.csv", *FAST, "-o", tmp_path / "t.csv", expect=2).err
    )


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_sheets_go_back_into_training(tmp_path, suffix):
    texts, labels = topics(300, classes=3)
    truth, pool = dict(enumerate(labels)), tmp_path / "pool.csv"
    with pool.open("w", newline="", encoding="utf-8") as file:
        rows = [(row, "ab"[row % 2], f"=é {text}") for row, text in enumerate(texts)]
        csv.writer(file).writerows([("id", "category", "message"), *rows])
    first, second, run = tmp_path / f"1.{suffix}", tmp_path / f"2.{suffix}", tmp_path / "run"
    textjury("suggest", pool, "-n", 40, *FAST, "-o", first)
    assert list(read_sheet(first)[0]) == ["id", "category", "message", "label", "sampling"]
    assert "--classes" in textjury("train", first, *FAST, "-o", run, expect=2).err
    fill_in(first, [truth[int(row["id"])] for row in read_sheet(first)])
    assert "exists" in textjury("suggest", pool, *FAST, "-o", first, expect=2).err
    textjury("train", first, *FAST, "-o", run)

    textjury("suggest", pool, "--run", run, "-n", 20, "-o", second)
    sheet = read_sheet(second)
    assert {row["id"] for row in sheet}.isdisjoint(row["id"] for row in read_sheet(first))
    assert [row["label_guess"] for row in sheet] == [
        *load(run).predict([rows[int(r["id"])][2] for r in sheet])
    ]
    assert not any(row["label"] for row in sheet)
    fill_in(second, [truth[int(row["id"])] for row in sheet[:10]])
    done = textjury("train", pool, first, second, *FAST, "-o", run, "--overwrite")
    found = results_of(run)
    assert (found["audit"]["rows"], found["data"]["rows"]["test"], found["data"]["picked"]) == (50, 10, 40)
    assert sorted(found["audit"]["classes"]) == ["class0", "class1", "class2"]
    assert all(
        text.startswith("=é") for text in read_inputs([str(first)], ReadOptions()).train.texts.to_pylist()
    )
    assert "not counting 40 that suggest picked" in " ".join(done.out.split())


def test_a_drop_down_holds_hundreds_of_classes(tmp_path):
    names = [f"=class, number {n:03}" for n in range(300)]
    write_csv(tmp_path / "pool.csv", topics(320)[0], names[1:] + [""] * 21)
    (tmp_path / "classes.txt").write_text("\n".join(names[:2]))
    textjury(
        "suggest",
        tmp_path / "pool.csv",
        "-n",
        5,
        "--classes",
        tmp_path / "classes.txt",
        *FAST,
        "-o",
        tmp_path / "s.xlsx",
    )
    with zipfile.ZipFile(tmp_path / "s.xlsx") as book:
        assert re.search(
            rb'sqref="B2:B\d+"><formula1>choices!\$A\$1:\$A\$300<', book.read("xl/worksheets/sheet1.xml")
        )
    choices = (
        CalamineWorkbook.from_path(tmp_path / "s.xlsx")
        .get_sheet_by_name("choices", load_merged_cells=False)
        .to_python()
    )
    assert choices == [[name] for name in names]


def test_several_labels_a_row_go_round(tmp_path):
    texts, labels = tagged(200)
    data, sheet = tmp_path / "data.jsonl", tmp_path / "sheet.csv"
    records = [{"text": text, "tags": labels[row] if row < 60 else None} for row, text in enumerate(texts)]
    data.write_text("\n".join(map(json.dumps, records)))
    textjury("train", data, *FAST, "-o", tmp_path / "run")
    textjury("suggest", data, "--run", tmp_path / "run", "-n", 10, "-o", sheet)
    assert any("|" in row["tags_guess"] for row in read_sheet(sheet))
    fill_in(sheet, ["b|d", "[]", "a"], "tags")
    rows = read_inputs([str(data), str(sheet)], ReadOptions()).train
    assert [rows.labels.classes[each].tolist() for each in rows.labels.targets[60:]] == [
        ["b", "d"],
        [],
        ["a"],
    ]


def marked(rows, seed=0):
    """Picked rows have random labels, and the others are easy: only a score that mixes them is below 0.9."""
    picked = np.arange(rows) % 5 < 2
    texts, labels = topics(rows, seed=seed)
    texts = [f"unclear text {seed} {row}" if picked[row] else text for row, text in enumerate(texts)]
    return texts, np.where(picked, np.random.default_rng(seed).permutation(labels), labels), picked


@pytest.mark.parametrize("how", ["nested", "held out", "by time", "given", "validation"])
def test_no_score_rests_on_picked_rows(how):
    texts, labels, picked = marked(200 if how in ("nested", "given") else 1100)
    rows = as_dataset(texts, labels, times=np.arange(1100) if how == "by time" else None, picked=picked)
    test = as_dataset(*marked(100, 1)[:2], picked=marked(100)[2]) if how == "given" else None
    trial = run_trial(rows, Plan(preset="fast"), test=test, hold_test=how != "validation")
    results = trial.conclude().results
    assert results.data.testing == {"by time": "held out", "validation": None}.get(how, how)
    assert results.score("ngram") > 0.95
    assert results.judged_rows == len(trial.judged.rows) >= 60
    assert not any("unclear" in text for text in trial.judged.rows.texts.to_pylist())


def test_guarantees_and_tuning_rest_on_random_rows():
    texts, labels, picked = marked(400)
    tuned = TextClassifier("fast").fit(texts, labels, picked=picked).tune(min_recall=0.9, positive="class1")
    assert tuned.results_["data"]["rows"]["valid"] == 240
    assert tuned.expected_["precision"] > 0.95


@pytest.mark.parametrize("drawn", [0, 1])
def test_hardly_any_random_rows_claim_little(tmp_path, drawn):
    texts, labels = topics(40)
    sheet = write_csv(
        tmp_path / "s.csv", texts, labels, sampling=["random"] * drawn + ["picked"] * (40 - drawn)
    )
    done = textjury("train", sheet, *FAST, "-o", tmp_path / "run")
    assert "lacks its diagnoses" not in done.err
    assert ("Nothing to ship yet" if drawn else "No score is claimed") in results_of(tmp_path / "run")[
        "verdict"
    ]


def test_evaluate_leaves_picked_rows_out(tmp_path):
    fitted = TextClassifier("fast").fit(*topics(seed=5))
    fitted.save(tmp_path / "run")
    texts, labels, picked = marked(100)
    sheet = write_csv(tmp_path / "s.csv", texts, labels, sampling=np.where(picked, "picked", "random"))
    scores = json.loads(textjury("evaluate", tmp_path / "run", sheet, "--json").out)
    with pytest.warns(UserWarning, match="40 rows that `suggest` picked"):
        assert fitted.evaluate(texts, labels, picked=picked) == scores
    assert scores["accuracy"] == 1
    by_class = json.loads(textjury("evaluate", tmp_path / "run", sheet, "--by", "label", "--json").out)["by"]
    assert sorted((each["value"], each["rows"]) for each in by_class["slices"]) == [
        ("class0", 30),
        ("class1", 30),
    ]


def test_the_classifier_remembers_what_it_picked():
    texts, labels = (np.array(each) for each in topics(200))
    classifier = TextClassifier("fast")
    positions = classifier.suggest(texts, 40)
    classifier = pickle.loads(pickle.dumps(classifier)).fit(texts[positions], labels[positions])
    assert (classifier.results_["data"]["picked"], classifier.results_["data"]["rows"]["test"]) == (32, 8)
