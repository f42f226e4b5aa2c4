import datetime
import gzip
import io
import json
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlsxwriter
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from textjury import limits
from textjury.data.dataset import ReadOptions
from textjury.data.read import read_dataset
from textjury.data.stream import stream_texts
from textjury.errors import InputError
from textjury.io import decoding
from textjury.io.write import write_batches
from textjury.run.jobs import jobs_into


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def task(text, *answers, cancelled=()):
    def annotation(answer, was_cancelled):
        result = {
            "from_name": "verdict",
            "to_name": "text",
            "type": "choices",
            "value": {"choices": [answer]},
        }
        return {"completed_by": 1, "was_cancelled": was_cancelled, "result": [result]}

    annotations = [annotation(answer, answer in cancelled) for answer in answers]
    return {"id": len(text), "data": {"text": text}, "annotations": annotations, "predictions": []}


def write_workbook(path, sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return path


@pytest.mark.parametrize(
    ("name", "rows", "text", "label", "classes"),
    [
        ("spam.csv", 5572, "v2", "v1", {"ham": 4825, "spam": 747}),
        ("sms.tsv", 5574, "column 2", "column 1", {"ham": 4827, "spam": 747}),
        ("AJGT.xlsx", 1800, "Feed", "Sentiment", {"Negative": 900, "Positive": 900}),
        ("docs_issues_eval.jsonl", 500, "text", "cats", {"DOCUMENTATION": 165, "OTHER": 335}),
    ],
)
def test_files_as_their_users_saved_them(shared_data, name, rows, text, label, classes):
    dataset = read_dataset(shared_data / "as-saved" / name)
    assert (len(dataset), dataset.columns.text, dataset.columns.label) == (rows, (text,), (label,))
    assert dict(zip(dataset.labels.classes, dataset.labels.counts(), strict=True)) == classes


def test_a_real_fasttext_file(shared_data):
    dataset = read_dataset(shared_data / "as-saved" / "cooking.valid")
    assert (dataset.labels.targets.shape, dataset.labels.targets.sum()) == ((3000, 629), 6938)


RECORDS = {
    "flat": lambda text, label: {"text": text, "label": label},
    "nested": lambda text, label: {"post": {"body": text, "id": len(text)}, "meta": {"category": label}},
    "spaCy": lambda text, label: {"text": text, "cats": {n: float(n == label) for n in ("good", "bad")}},
    "doccano": lambda text, label: {"id": len(text), "text": text, "label": [label], "Comments": []},
    "Prodigy": lambda text, label: {"text": text, "accept": [label], "answer": "accept"},
    "Label Studio": task,
    "Label Studio minimal": lambda text, label: {
        "text": text,
        "sentiment": label,
        "annotator": len(text) % 2,
    },
    "rows": lambda text, label: [text, label],
}


@pytest.mark.parametrize("record", RECORDS.values(), ids=RECORDS)
@pytest.mark.parametrize("dump", [json_lines, json.dumps, lambda records: json.dumps(records, indent=2)])
def test_json_exports_give_the_same_rows(read, pairs, reviews, record, dump):
    assert pairs(read(dump([record(*row) for row in reviews]), "export.json")) == reviews


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table", "values"])
def test_every_layout_that_pandas_writes(read, pairs, reviews, orient):
    frame = pytest.importorskip("pandas").DataFrame(reviews, columns=["text", "label"])
    assert pairs(read(frame.to_json(orient=orient), "frame.json")) == reviews


def test_an_object_of_columns_or_of_classes(read, pairs):
    rows = [("so good", "yes"), ("so bad", "no")]
    assert pairs(read('{"text": ["so good", "so bad"], "label": ["yes", "no"]}', "a.json")) == rows
    assert pairs(read('{"yes": ["so good"], "no": ["so bad"]}', "a.json")) == rows


def test_a_record_for_each_class_with_its_examples(read, pairs):
    intents = [{"tag": "hi", "patterns": ["good day", "hello you"]}, {"tag": "bye", "patterns": ["see you"]}]
    dataset = read(json.dumps({"bot": {"intents": intents}}), "a.json")
    assert pairs(dataset) == [("good day", "hi"), ("hello you", "hi"), ("see you", "bye")]


def test_of_two_lists_of_records_one_must_be_named(save, pairs, reviews):
    path = save(json.dumps({"train": reviews[:16], "test": reviews[16:]}), "a.json")
    with pytest.raises(InputError, match="'train', 'test'"):
        read_dataset(path)
    assert pairs(read_dataset(path / "test")) == reviews[16:]


@pytest.mark.parametrize(
    ("line", "labels"), [("{1} {0}", "01"), ("{1} {0}", ["A:x", "B:y"]), ("{0}@{1}", "ab")]
)
def test_a_label_at_one_end_of_each_line(read, pairs, line, labels):
    rows = [(f"Sales rose, by {row} percent .", labels[row % 2]) for row in range(30)]
    assert pairs(read("".join(line.format(*row) + "\n" for row in rows), "a.txt")) == rows


@pytest.mark.parametrize("size", [1, 7, 50])
def test_json_is_read_alike_in_chunks_of_any_size(read, pairs, reviews, monkeypatch, size):
    monkeypatch.setattr(decoding, "BATCH_BYTES", size)
    records = [{"text": text, "label": label, "weight": 1.25e-7, "seen": None} for text, label in reviews]
    assert pairs(read(json.dumps(records, ensure_ascii=False), "a.json")) == reviews


def test_label_studio_takes_the_majority_and_leaves_out_ties_and_cancellations(read, pairs):
    tasks = [
        task("one", "a", "b", "b"),
        task("two", "a", "b"),
        task("three", "b", "a", cancelled="b"),
        task("x"),
    ]
    assert pairs(read(json.dumps(tasks), "a.json")) == [("one", "b"), ("three", "a")]


@pytest.mark.parametrize(
    "path", ["annotations.0.result.0.value.choices.0", "annotations.result.value.choices"]
)
def test_dotted_paths_reach_into_lists(read, pairs, path):
    dataset = read(
        json.dumps([task("one", "a"), task("two", "b")]), "a.json", text=("data.text",), label=(path,)
    )
    assert pairs(dataset) == [("one", "a"), ("two", "b")]


@pytest.mark.parametrize("broken", ['{"text": "cut sho', '{"text": "b", "label": }', "{'text': 'b'}"])
def test_a_malformed_json_record_is_named_by_line(read, broken):
    good = '{"text": "a", "label": "x"}\n'
    with pytest.raises(InputError, match=r"a\.jsonl, line 3: not valid JSON"):
        read(f"{good}\n{broken}\n{good}", "a.jsonl")


KEYS = st.sampled_from(
    [
        "text",
        "label",
        "data",
        "annotations",
        "result",
        "value",
        "choices",
        "taxonomy",
        "columns",
        "cats",
        "a",
        "a.b",
        "0",
    ]
)
JSON = st.recursive(
    st.sampled_from([None, True, 0, 1, 0.5, 2**70, "", "a", "b c", "[1]"]),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=12,
)


@settings(
    derandomize=True, max_examples=150, deadline=None, suppress_health_check=list(HealthCheck), database=None
)
@given(values=st.lists(JSON, min_size=1, max_size=3))
def test_any_json_is_read_or_refused_by_name(save, tmp_path, values):
    path, unset = save(json_lines(values), "a.json"), ReadOptions()
    for attempt in (
        lambda: read_dataset(path),
        lambda: write_batches(
            stream_texts(path, unset, unset).predicted(lambda texts: {"p": texts}), tmp_path / "b.csv"
        ),
    ):
        try:
            attempt()
        except InputError as error:
            assert "a.json" in str(error)  # noqa: PT017 (either outcome is right)


def test_fasttext_labels_are_found_anywhere_and_never_left_in_the_text(read, pairs):
    content = "\ufeff__label__a first text\nsecond __label__b text __label__a\n\nthird\t__label__b"
    expected = [("first text", ["a"]), ("second text", ["a", "b"]), ("third", ["b"])]
    assert pairs(read(content, "train.txt")) == expected


def test_parquet_with_nested_fields_and_typed_labels(tmp_path, pairs):
    table = pa.table({"post": [{"body": "so good"}, {"body": None}, {"body": "so bad"}], "label": [1, 0, 0]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert pairs(read_dataset(tmp_path / "a.parquet")) == [("so good", "1"), ("", "0"), ("so bad", "0")]


def test_a_workbook_with_notes_a_title_and_ratings(tmp_path, pairs, reviews):
    rows = [
        (text, 5 if label == "good" else 1, datetime.date(2024, 1, 28 - row))
        for row, (text, label) in enumerate(reviews)
    ]
    sheets = {"Notes": [["Collected in May"]], "Data": [["Reviews"], [], ["Review", "Stars", "Date"], *rows]}
    dataset = read_dataset(write_workbook(tmp_path / "a.xlsx", sheets), ReadOptions(time="Date"))
    assert pairs(dataset) == [(text, str(stars)) for text, stars, _ in rows]
    assert dataset.times.argmax() == 0


def test_a_label_merged_down_a_column_is_meant_for_each_row(tmp_path, pairs):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("B2", ["intent", "", "", "bye"])
        sheet.write_column("C2", ["text", "hi there", "good day", "see you"])
        sheet.merge_range("B3:B4", "greet")
    assert [label for _, label in pairs(read_dataset(tmp_path / "a.xlsx"))] == ["greet", "greet", "bye"]


STARS = [("a lovely café", "5"), ("very good food", "5"), ("cold and late", "1")]


def test_xls_is_read_like_xlsx(read, pairs):
    # The first two stars are one merged cell, and a larger sheet is hidden.
    content = (Path(__file__).parent / "files" / "generated.xls").read_bytes()
    assert pairs(read(content, "a.xls")) == STARS
    with pytest.raises(InputError, match="as a spreadsheet"):
        read(content[:2000], "a.xls")


def write_ods(path, rows):
    def cell(value):
        if value == "#N/A":  # as LibreOffice writes it
            about = 'office:value-type="string" office:string-value="" calcext:value-type="error"'
            return f"<table:table-cell {about}><text:p>#N/A</text:p></table:table-cell>"
        if value.isdecimal():
            return f'<table:table-cell office:value-type="float" office:value="{value}"/>'
        return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'

    names = ("office", "table", "text", "manifest")
    spaces = " ".join(f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in names)
    table = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", f"<manifest:manifest {spaces}/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Rows">{table}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def test_ods_is_read_like_xlsx(tmp_path, pairs):
    path = write_ods(tmp_path / "a.ods", [("text", "stars"), *STARS])
    assert pairs(read_dataset(path)) == pairs(read_dataset(path / "Rows")) == STARS


def test_an_error_cell_in_ods_is_reported(tmp_path, pairs):
    dataset = read_dataset(write_ods(tmp_path / "a.ods", [("text", "stars"), *STARS, ("no stars", "#N/A")]))
    assert pairs(dataset) == STARS
    assert "row 4: read 1 error cell" in dataset.notes[0]


def test_each_ods_file_of_a_folder_is_a_table_to_predict(tmp_path):
    (tmp_path / "in").mkdir()
    for name in ("may", "june"):
        write_ods(tmp_path / "in" / f"{name}.ods", [("text", "stars"), *STARS])
    jobs = jobs_into(tmp_path / "out", [str(tmp_path / "in")])
    assert [job.out.name for job in jobs] == ["june.csv", "may.csv"]


@pytest.mark.parametrize("opening", [b"", b"\x50\x2a\x4d\x18\x04\0\0\0size"], ids=["zstd", "pzstd"])
def test_zstd_is_read_through_all_its_frames(read, pairs, as_csv, reviews, opening):
    parts = as_csv([("text", "label"), *reviews[:12]]), as_csv(reviews[12:])
    content = b"".join(opening + pa.compress(part.encode(), "zstd", asbytes=True) for part in parts)
    assert pairs(read(content, "a.csv.zst")) == reviews
    with pytest.raises(InputError, match="damaged or cut short"):
        read(content[:-20], "a.csv.zst")


def test_of_two_like_sheets_one_must_be_named(tmp_path, pairs, reviews):
    sheets = {"May": [("text", "label"), *reviews[:12]], "June": [("text", "label"), *reviews[12:]]}
    path = write_workbook(tmp_path / "a.xlsx", sheets)
    with pytest.raises(InputError, match=r"several sheets.*'May', 'June'"):
        read_dataset(path)
    assert pairs(read_dataset(path / "June")) == reviews[12:]


def test_a_zip_is_read_past_its_clutter_and_a_member_can_be_named(tmp_path, pairs, as_csv, reviews):
    path = tmp_path / "a.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/may.csv", as_csv(reviews))
        for clutter in ("__MACOSX/export/._may.csv", "export/.DS_Store", "export/README.txt"):
            archive.writestr(clutter, "clutter")
    assert pairs(read_dataset(path)) == reviews
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("export/june.csv", as_csv(reviews[:8]))
    assert pairs(read_dataset(path)) == reviews[:8] + reviews
    assert pairs(read_dataset(path / "export" / "june.csv")) == reviews[:8]


@pytest.mark.parametrize("method", ["STORED", "DEFLATED", "BZIP2", "LZMA", "ZSTANDARD"])
@pytest.mark.parametrize("wrap", [bytes, gzip.compress], ids=["on disk", "in memory"])
def test_zip_with_any_damaged_byte_is_read_correctly_or_rejected(read, pairs, as_csv, reviews, method, wrap):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", getattr(zipfile, f"ZIP_{method}")) as archive:
        archive.writestr(zipfile.ZipInfo("März.csv"), as_csv(reviews[:6]), archive.compression)
    content = stream.getvalue()
    assert pairs(read(content, "a.zip")) == reviews[:6]

    errors = []
    for index in range(4, len(content)):  # without its signature, the file is not a zip
        damaged = bytearray(content)
        damaged[index] ^= 0xFF
        try:
            assert pairs(read(wrap(damaged), "a.zip")) == reviews[:6]
        except InputError as error:
            errors.append(str(error))
    assert len(errors) > len(content) / 2
    assert all("a.zip" in message for message in errors)


def test_a_folder_for_each_class(save, tmp_path, pairs):
    for label in ("bus", "train"):
        save(f"Went by {label}\n", f"trips/{label}/1.txt")
    save(b"\0\0", "trips/bus/.DS_Store")
    assert pairs(read_dataset(tmp_path / "trips")) == [("Went by bus", "bus"), ("Went by train", "train")]


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        ("", "a.csv", "is empty"),
        ("text,label\n", "a.csv", "no rows"),
        ("[]", "a.json", "no rows"),
        ("one text\nanother text\n", "a.txt", "no column that looks like a label"),
        (gzip.compress(b"text,label\n" + bytes(range(256)) * 9)[:-40], "a.csv.gz", "cut short"),
        (b"PK\x03\x04 and no more", "a.xlsx", "cut short"),
        (b"PAR1\x15 and no more", "a.parquet", "as Parquet"),
        (b"%PDF-1.4\n\xff\0\0", "a.csv", "application/pdf"),
        ("<!DOCTYPE html>\n<html>Sign in, please</html>", "a.csv", "web page"),
        ("version https://git-lfs.github.com/spec/v1\n", "a.csv", "git lfs pull"),
    ],
)
def test_an_unusable_file_is_refused_with_its_name_and_the_cause(read, content, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(content, name)


def test_a_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"no file or folder .*absent\.csv"):
        read_dataset(tmp_path / "absent.csv")


@pytest.mark.parametrize("depth", [limits.JSON_DEPTH + 1, 100_000])
def test_the_limit_on_nesting(read, depth):
    with pytest.raises(InputError, match="nested deeper than the limit"):
        read('{"text": "a", "label": ' + "[" * depth + "]" * depth + "}", "a.jsonl")


def test_the_limit_on_a_text(read, monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", 1000)
    with pytest.raises(InputError, match="row 2: the text is over the limit"):
        read(f"text,label\nshort,a\n{'long ' * 300},b\n")


@pytest.mark.parametrize("limit", ["UNPACKED_BYTES", "ANY_RATIO_BYTES"])
def test_the_limits_on_unpacked_size(read, tmp_path, monkeypatch, limit):
    monkeypatch.setattr(limits, limit, 10_000)
    content = b"text,label\n" + b"the same again,a\n" * 50_000
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read(gzip.compress(content), "a.csv.gz")
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", content)
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_dataset(tmp_path / "a.zip")
