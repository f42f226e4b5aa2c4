import csv
import io
import json
import subprocess
import sys

import pytest

from textjury import TextClassifier

TEXTS = ["a lovely meal", "=an awful\tmeal\0", "", "unheard-of words"]


@pytest.fixture(scope="module")
def classifier():
    texts = [f"a {word} meal number {row}" for row in range(30) for word in ("lovely", "awful")]
    return TextClassifier(models=["lasso"]).fit(texts, ["good", "bad"] * 30)


@pytest.fixture(scope="module")
def predict(classifier, tmp_path_factory):
    run = tmp_path_factory.mktemp("predict") / "run"
    classifier.save(run)

    def predict(*arguments, lines=""):
        command = [sys.executable, "-m", "textjury", "predict", run, *arguments]
        return subprocess.run(command, input=lines, capture_output=True, encoding="utf-8", check=False)

    return predict


def test_lines_from_a_pipe_get_the_predictions_of_the_api(predict, classifier):
    rows = list(csv.DictReader(io.StringIO(predict("-", "--top", "2", lines="\n".join(TEXTS)).stdout)))
    assert list(rows[0]) == ["text", "prediction", "probability", "prediction_2", "probability_2"]
    assert [row["prediction"] for row in rows] == classifier.predict(TEXTS).tolist()
    assert rows[1]["text"] == "'" + TEXTS[1]


def test_a_file_keeps_its_columns_and_unsure_rows_get_no_prediction(predict, save, as_csv, tmp_path):
    path, out = save(as_csv([("id", "said"), *enumerate(TEXTS)])), tmp_path / "out.jsonl"
    result = predict(path, "-o", out, "--abstain-below", "0.75")
    rows = [json.loads(line) for line in out.read_text().splitlines()]
    assert [row["said"] for row in rows] == TEXTS
    assert [row["prediction"] for row in rows[:2]] == ["good", "bad"]
    assert all((row["prediction"] is None) == (row["probability"] < 0.75) for row in rows)
    assert (result.stdout, "text in 'said'" in result.stderr) == ("", True)


def test_a_mistake_exits_with_2_and_no_traceback(predict, save):
    result = predict(save("id,said\n1,hello there\n"), "--text", "nope")
    assert (result.returncode, result.stdout) == (2, "")
    assert "has no column 'nope'" in result.stderr
    assert "Traceback" not in result.stderr
