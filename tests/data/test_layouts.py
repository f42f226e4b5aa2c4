"""The exports of labelling and survey tools."""

import json

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from tickets import QUEUES, ROWS, json_lines, streamed

from textjury.data.dataset import ReadOptions
from textjury.data.read import read_dataset
from textjury.data.stream import stream_texts
from textjury.errors import InputError


def turns(*pairs, role="role", content="content"):
    return [{role: who, content: said} for who, said in pairs]


def argilla(text, **fields):
    return {"id": "a1", "fields": {"text": text}, "suggestions": {"queue": {"value": "login"}}, **fields}


TOOLS = {
    "OpenAI": lambda t, y: {"messages": turns(("system", "Name a queue."), ("user", t), ("assistant", y))},
    "few-shot": lambda t, y: {
        "messages": turns(("user", "Where is it?"), ("assistant", "delivery"), ("user", t), ("assistant", y))
    },
    "parts": lambda t, y: {"messages": turns(("user", [{"type": "text", "text": t}]), ("assistant", y))},
    "ShareGPT": lambda t, y: {"conversations": turns(("human", t), ("gpt", y), role="from", content="value")},
    "Gemini": lambda t, y: {
        "contents": turns(("user", [{"text": t}]), ("model", [{"text": y}]), content="parts")
    },
    "TRL": lambda t, y: {"prompt": turns(("user", t)), "completion": turns(("assistant", y))},
    "labelled chat": lambda t, y: {"messages": turns(("user", t), ("assistant", f"Sorry: {t}.")), "topic": y},
    "Alpaca": lambda t, y: {"instruction": "Name the queue of this message. " * 5, "input": t, "output": y},
    "prompt": lambda t, y: {"prompt": t, "completion": y},
    "Label Studio": lambda t, y: {
        "data": {"review": t},
        "annotations": [{"note": f"{t} {t}", "result": [{"from_name": "queue", "value": {"choices": [y]}}]}],
    },
    "Prodigy": lambda t, y: {"text": t, "label": y, "_view_id": "classification", "answer": "accept"},
    "Prodigy choice": lambda t, y: {
        "text": t,
        "options": [{"id": queue, "text": queue} for queue in QUEUES],
        "accept": [y],
        "answer": "accept",
    },
    "Argilla 1": lambda t, y: {
        "text": t,
        "inputs": {"text": t},
        "prediction": [{"label": "login", "score": 0.9}],
        "annotation": y,
        "annotation_agent": "ann",
        "status": "Validated",
    },
    "Argilla 2": lambda t, y: argilla(t, responses={"queue": [{"value": y}, {"value": "x"}, {"value": y}]}),
    "Argilla API": lambda t, y: argilla(
        t,
        responses=[
            {"values": {"queue": {"value": value}}, "status": status}
            for value, status in [(y, "submitted"), ("x", "draft")]
        ],
    ),
    "Argilla flat": lambda t, y: {
        "text": t,
        "label.responses": [y, "x"],
        "label.responses.status": ["submitted", "discarded"],
        "label.suggestion": "login",
    },
    "Argilla feedback": lambda t, y: {
        "text": t,
        "label": [{"user_id": "u", "value": y, "status": "submitted"}],
        "label-suggestion": "login",
    },
    "doccano with spans": lambda t, y: {"text": t, "cats": [y], "label": [[0, 5, "GREETING"]]},
}


@pytest.mark.parametrize("record", TOOLS.values(), ids=TOOLS)
def test_a_tools_export_gives_its_texts_and_labels(save, pairs, record):
    path = save(json_lines(record(*row) for row in ROWS), "export.jsonl")
    dataset = read_dataset(path)
    assert pairs(dataset) == pairs(read_dataset(path, remembered=dataset.columns)) == ROWS
    assert streamed(path, dataset.columns) == streamed(path) == [text for text, _ in ROWS]


@pytest.mark.parametrize("tool", ["OpenAI", "Argilla flat"])
def test_a_layout_is_recognised_in_parquet_too(tmp_path, pairs, tool):
    path = tmp_path / "a.parquet"
    pyarrow.parquet.write_table(pa.Table.from_pylist([TOOLS[tool](*row) for row in ROWS]), path)
    assert pairs(read_dataset(path)) == ROWS
    assert streamed(path) == [text for text, _ in ROWS]


def test_prodigy_rejections_are_counted_and_still_predicted(save, as_csv, pairs):
    answers = ["accept", "accept", "accept", "reject", "ignore"] * 6
    tasks = [{"text": t, "label": y, "answer": answer} for (t, y), answer in zip(ROWS, answers, strict=True)]
    dataset = read_dataset(path := save(json_lines(tasks), "a.jsonl"))
    assert pairs(dataset) == [row for row, answer in zip(ROWS, answers, strict=True) if answer == "accept"]
    assert "6 reject, 6 ignore" in dataset.notes[0]
    assert pairs(read_dataset(save(as_csv([tasks[0], *(task.values() for task in tasks)])))) == pairs(dataset)
    cells = stream_texts(path, ReadOptions(), dataset.columns).table.read_all()
    assert cells.to_pylist() == tasks


@pytest.mark.parametrize(
    "record",
    [
        lambda text, yes: {"text": text, "cats": {"BILL": yes}},
        lambda text, yes: [text, {"cats": {"BILL": float(yes)}}],
        lambda text, yes: {"text": text, "label": "BILL", "answer": "accept" if yes else "reject"},
    ],
    ids=["spaCy", "spaCy pairs", "Prodigy"],
)
def test_one_category_is_two_classes(read, pairs, record):
    dataset = read(json_lines(record(text, label == "billing") for text, label in ROWS), "a.jsonl")
    assert pairs(dataset) == [(text, "BILL" if label == "billing" else "not BILL") for text, label in ROWS]


def test_accept_and_reject_may_be_the_labels_themselves(read, pairs):
    rows = [(text, "accept" if label == "login" else "reject") for text, label in ROWS]
    assert (
        pairs(read(json_lines({"text": text, "answer": answer} for text, answer in rows), "a.jsonl")) == rows
    )


def test_spans_are_not_labels(read):
    with pytest.raises(InputError, match="--label"):
        read(json_lines({"text": text, "label": [[0, 5, label]]} for text, label in ROWS), "a.jsonl")


def test_rasa(read, pairs):
    content = """version: "3.1"
nlu:
- intent: no
  examples: |
    - not to [Oslo](city), thanks
    - never [2]{"entity": "n"}
- synonym: Oslo
  examples: |
    - Christiania
- intent: greet
  examples:
  - text: |
      good day
"""
    rows = [("not to Oslo, thanks", "no"), ("never 2", "no"), ("good day", "greet")]
    assert pairs(read(content, "nlu.yml")) == rows
    examples = [{"text": text, "intent": intent, "entities": []} for text, intent in rows]
    old = {"rasa_nlu_data": {"common_examples": examples, "regex_features": [{"name": "zip"}]}}
    assert pairs(read(json.dumps(old), "nlu.json")) == rows
    with pytest.raises(InputError, match=r"nlu\.yml is not valid YAML.*line 3"):
        read("nlu:\n- intent: a\n bad: [", "nlu.yml")
    with pytest.raises(InputError, match="YAML without Rasa's intents"):
        read("stories:\n- story: one, two\n", "stories.yml")
    with pytest.raises(InputError, match="rasa data convert"):
        read("## intent:greet\n- hello, you\n", "nlu.md")


QUALTRICS = [["ResponseId", "Q1", "Q2"], ["Response ID", "Which area?", "Your comment"]]
SURVEYS = {
    "Qualtrics": [*QUALTRICS, [json.dumps({"ImportId": name}) for name in ("_recordId", "QID1", "QID2")]],
    "Qualtrics for Excel": QUALTRICS,
    "SurveyMonkey": [
        ["Respondent ID", "Which area?", "What happened?"],
        ["", "Response", "Open-Ended Response"],
    ],
}


@pytest.mark.parametrize("header", SURVEYS.values(), ids=SURVEYS)
def test_a_surveys_further_header_rows_are_no_data(save, tmp_path, as_csv, pairs, header):
    rows = [*header, *([f"R_{row}", label, text] for row, (text, label) in enumerate(ROWS))]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    for path in (
        save(as_csv(rows)),
        save(as_csv(rows, delimiter="\t").encode("utf-16"), "a.tsv"),
        book.filename,
    ):
        assert pairs(read_dataset(path)) == ROWS
        assert streamed(path) == [text for text, _ in ROWS]
    assert pairs(read_dataset(save(as_csv([["Our survey"], [], header[0], [], *rows[1:]])))) == ROWS
