"""The layouts of labelling and survey tools, as plain records of a text and its labels.

A layout is a function of the records and of the notes for the user. It gives None unless they are its tool's.
To add one, write it and list it in `LAYOUTS`.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import repeat, zip_longest
from typing import Any

from textjury.arrays import cell_text
from textjury.io.names import is_label
from textjury.io.profile import Profile
from textjury.wording import folded

type Records = list[Any]  # JSON objects, or the first rows of a sheet or a CSV file as lists of strings
_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]+\)|\{[^{}]+\}|\[\{.*?\}\])")


def recognise(records: Records, notes: list[str]) -> tuple[str | None, Records]:
    """The tool that wrote the records, if any, and the records in their plain form."""
    for tool, (kind, layout) in LAYOUTS.items():
        if records and isinstance(records[0], kind) and (plain := layout(records, notes)) is not None:
            return tool, plain
    return None, records


def get_path(value: Any, path: str) -> Any:
    """The value at a dotted path. A step into a list is a position from 0, or else applies to every item."""
    step, _, rest = path.partition(".")
    if isinstance(value, list) and not step.isdecimal():
        return [get_path(item, path) for item in value]
    if isinstance(value, list):
        value = value[int(step)] if int(step) < len(value) else None
    else:
        value = value.get(step) if isinstance(value, dict) else None
    return get_path(value, rest) if rest and value is not None else value


def selected_labels(value: dict[str, Any]) -> Any:
    """The labels that an object stands for, if it is a list of choices or a score for each class."""
    if value.keys() == {"choices"}:
        return value["choices"]
    if all(isinstance(score, int | float) and 0 <= score <= 1 for score in value.values()):
        return [label for label, score in value.items() if score >= 0.5] if value else None
    return value


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _without(record: dict[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if key not in keys}


def _majority(answers: Iterable[tuple[Any, Any]]) -> dict[str, list[str] | None]:
    """For each question, the answer that most annotators gave. A tie leaves it empty."""
    votes: dict[str, Counter[tuple[str, ...]]] = {}
    for question, answer in answers:
        if answer is not None:
            labels = answer if isinstance(answer, list) else [answer]
            votes.setdefault(str(question), Counter())[tuple(sorted(map(cell_text, labels)))] += 1
    tops = {question: counts.most_common(2) for question, counts in votes.items()}
    return {key: None if top[1:] and top[0][1] == top[1][1] else list(top[0][0]) for key, top in tops.items()}


def _label_studio(records: Records, notes: list[str]) -> Records | None:
    def answers(task: Any) -> Iterable[tuple[Any, Any]]:
        for annotation in _objects(task.get("annotations", task.get("completions"))):
            for result in _objects(not annotation.get("was_cancelled") and annotation.get("result")):
                answer = get_path(result, "value.choices") or get_path(result, "value.rating")
                if isinstance(paths := get_path(result, "value.taxonomy"), list):
                    answer = ["/".join(map(str, path)) for path in paths if isinstance(path, list)]
                yield result.get("from_name", "label"), answer

    annotated = (task for task in records if "annotations" in task or "completions" in task)
    if not any(isinstance(task.get("data"), dict) for task in annotated):
        return None
    return [{"id": task.get("id"), "data": task.get("data")} | _majority(answers(task)) for task in records]


def _prodigy(records: Records, notes: list[str]) -> Records | None:
    """Only an accepted answer is a label. If all tasks ask about one, a rejection is the other class."""
    verdicts = Counter(str(task["answer"]) for task in records if task.get("answer"))
    field = "accept" if verdicts and any("accept" in task for task in records) else "label"
    if not verdicts or verdicts.keys() - _VERDICTS or not any(field in task for task in records):
        return None
    binary = field == "label" and len({cell_text(task.get(field)) for task in records}) == 1
    if unused := [f"{verdicts[word]:,} {word}" for word in ["reject", "ignore"][binary:] if verdicts[word]]:
        notes.append(f"Prodigy's answers that give no label: {', '.join(unused)}.")

    def plain(task: Any) -> Any:
        labels = {"accept": task.get(field), "reject": f"not {task.get(field)}" if binary else None}
        kept = _without(task, _PRODIGY_OWN | {key for key in task if key.startswith("_")})
        return kept | {field: labels.get(str(task.get("answer", "accept")))}

    return list(map(plain, records))


def _argilla(records: Records, notes: list[str]) -> Records | None:
    """People's responses count. Suggestions, drafts and discarded records do not."""

    def answers(record: Any) -> Iterable[tuple[str, Any]]:
        if "annotation_agent" in record:  # Argilla 1
            yield "label", None if record.get("status") == "Discarded" else record.get("annotation")
        given = record.get("responses")
        for question, responses in (given if isinstance(given, dict) else record).items():
            if question.endswith(".responses") and isinstance(responses, list):  # flattened for the hub
                pairs = zip(responses, record.get(f"{question}.status") or repeat("submitted"), strict=False)
                responses = [{"value": value, "status": status} for value, status in pairs]
            for response in _objects(responses):
                if response.get("status", "submitted") == "submitted":
                    yield question.removesuffix(".responses"), response.get("value")
                    if isinstance(values := response.get("values"), dict):
                        yield from ((name, get_path(value, "value")) for name, value in values.items())

    keys = {key for record in records for key in record}
    questions = {match[1] for key in keys if (match := re.fullmatch(r"(.*)(\.responses|-suggestion)", key))}
    nested = any(isinstance(value, list) for record in records if questions for value in record.values())
    if not (nested or {"fields", "responses"} <= keys or "annotation_agent" in keys):
        return None
    own = _ARGILLA_OWN | questions | ({"inputs"} if records[0].get("text") else set())
    own |= {key for key in keys if re.search(r"[.-](responses|suggestion)", key)}
    return [_without(record, own) | _majority(answers(record)) for record in records]


def _chat(records: Records, notes: list[str]) -> Records | None:
    """The user's turns are the text and the last reply is the label, unless the record has its own."""

    def plain(record: Any) -> Any:
        said: list[str] = []
        reply = ""
        for turn in (turn for key in _CHAT_FIELDS for turn in _objects(record.get(key))):
            content = next((turn[key] for key in ("content", "value", "parts", "text") if key in turn), None)
            parts = "\n".join(cell_text(part.get("text")) for part in _objects(content))
            content = parts or cell_text(content)
            if (role := folded(turn.get("role", turn.get("from")))) in ("user", "human"):
                is_example = re.fullmatch(r"(\S+ ){0,2}\S*\w", reply)  # a few-shot one, answered with a label
                said, reply = [content] if is_example else [*said, content], ""
            elif role in ("assistant", "gpt", "model"):
                reply = content
        return {"text": "\n".join(said), "label": reply}

    if "text" in records[0] or not any(plain(record)["text"] for record in records[:100]):
        return None
    rows = list(map(plain, records))
    if any(map(is_label, records[0])) and not Profile.of(row["label"] for row in rows[:1000]).repeats:
        rows = [{"text": row["text"]} for row in rows]
    return [row | _without(record, _CHAT_FIELDS) for row, record in zip(rows, records, strict=True)]


def _spacy(records: Records, notes: list[str]) -> Records | None:
    """A single category is a choice between two classes. `selected_labels` reads any other number."""
    cats = [get_path(record, "cats") or get_path(record, "column 2.cats") for record in records]
    if len(names := {name for scores in _objects(cats) for name in scores}) != 1:
        return None
    labels = [selected_labels(scores) if isinstance(scores, dict) else None for scores in cats]
    labels = [[f"not {min(names)}"] if label == [] else label for label in labels]
    return [_without(r, ["column 2"]) | {"cats": label} for r, label in zip(records, labels, strict=True)]


def _doccano(records: Records, notes: list[str]) -> Records | None:
    """Spans, written [start, end, tag], mark words and are no labels of the text."""
    firsts = ((key, get_path(record, f"{key}.0")) for record in records[:1000] for key in ("label", "labels"))
    spans = {key for key, span in firsts if type(span) is list and list(map(type, span)) == [int, int, str]}
    return [_without(record, spans) for record in records] if spans else None


def _rasa(records: Records, notes: list[str]) -> Records | None:
    """Each intent's examples, without the markup of their entities."""
    rows = _objects(get_path(records[0], "rasa_nlu_data.common_examples"))
    for item in _objects(records[0].get("nlu")):
        examples = item.get("examples")
        texts = (
            re.findall(r"(?m)^ *- (.*)", examples)
            if isinstance(examples, str)
            else get_path(_objects(examples), "text")
        )
        texts = [_ENTITY.sub(r"\1", text).strip() for text in texts if isinstance(text, str)]
        rows += [{"text": text, "intent": item.get("intent")} for text in texts]
    return [_without(row, ["entities"]) for row in rows if isinstance(row.get("intent"), str)] or None


def _qualtrics(rows: Records, notes: list[str]) -> Records | None:
    """Under the names come the questions, and in CSV then the import IDs."""
    if rows[2:] and any(re.match(r"""\{["']ImportId""", cell) for cell in rows[2]):
        return [rows[0], *rows[3:]]
    below = {folded(cell).replace(" ", "") for row in rows[1:2] for cell in row}
    return [rows[0], *rows[2:]] if "responseid" in below and {"ResponseId", "V1"} & set(rows[0]) else None


def _survey_monkey(rows: Records, notes: list[str]) -> Records | None:
    """Under the questions come their kinds of answer, or a name for each of their further columns."""
    questions, answers = [*rows, [""]][:2]
    has_id = folded(questions[0]).replace("_", " ") == "respondent id" and rows[1:] and not answers[0]
    if not has_id and "Open-Ended Response" not in answers:
        return None
    return [[question or kind for question, kind in zip_longest(questions, answers, fillvalue="")], *rows[2:]]


_VERDICTS = {"accept", "reject", "ignore"}
_PRODIGY_OWN = {"answer", "options", "config", "score", "priority", "tokens", "spans", "label"}
_ARGILLA_OWN = {
    *("responses", "suggestions", "status", "vectors", "prediction", "prediction_agent", "annotation"),
    *("annotation_agent", "explanation", "metrics", "multi_label"),
}
_CHAT_FIELDS = ("messages", "conversations", "conversation", "contents", "prompt", "completion")

LAYOUTS: dict[str, tuple[type, Callable[[Records, list[str]], Records | None]]] = {
    "Label Studio": (dict, _label_studio),
    "Prodigy": (dict, _prodigy),
    "Argilla": (dict, _argilla),
    "a chat": (dict, _chat),
    "spaCy": (dict, _spacy),
    "doccano": (dict, _doccano),
    "Rasa": (dict, _rasa),
    "Qualtrics": (list, _qualtrics),
    "SurveyMonkey": (list, _survey_monkey),
}
