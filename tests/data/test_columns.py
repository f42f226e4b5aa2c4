import pytest
from tickets import QUEUES, ROWS

from textjury.data.dataset import ReadOptions
from textjury.data.read import read_dataset
from textjury.errors import InputError

KINDS = {
    "prose": lambda row: f"This is review number {row}, which goes on for a good few words more",
    "title": lambda row: f"Title {row}",
    "chinese": lambda row: "味道很好送餐很快" + chr(0x4E00 + row),
    "id": lambda row: 1000 + row,
    "hash": lambda row: f"{row * 7919:032x}",
    "url": lambda row: f"https://example.org/a/rather/long/address/of/the/review/that/was/written/{row}",
    "date": lambda row: f"2024-01-{row % 3 + 10} 10:00:00",
    "word": lambda row: ("red", "green", "blue")[row % 3],
    "stars": lambda row: row % 5 + 1,
    "bit": lambda row: row % 2,
    "other bit": lambda row: row // 2 % 2,
    "constant": lambda row: "en",
}


@pytest.fixture
def table(as_csv):
    def table(**kinds):
        return as_csv([kinds, *([KINDS[kind](row) for kind in kinds.values()] for row in range(40))])

    return table


@pytest.mark.parametrize(
    ("kinds", "text", "label"),
    [
        ({"a": "word", "b": "prose"}, "b", "a"),
        ({"a": "chinese", "b": "bit"}, "a", "b"),
        (
            {"key": "hash", "link": "url", "said": "prose", "lang": "constant", "stars": "stars"},
            "said",
            "stars",
        ),
        (
            {"Id": "id", "Summary": "title", "reviewText": "prose", "overall": "stars"},
            "reviewText",
            "overall",
        ),
        ({"airline": "word", "airline_sentiment": "word", "text": "prose"}, "text", "airline_sentiment"),
        ({"text": "prose", "Class Index": "stars", "user_id": "word", "seen": "date"}, "text", "Class Index"),
        ({"address": "url", "type": "word"}, "address", "type"),
        ({"keyword": "word", "text": "prose", "target": "bit"}, "text", "target"),
        ({"text": "prose", "label": "stars", "label_text": "word"}, "text", "label"),
        ({"created_at": "date", "split": "word", "tweet": "prose", "hate": "bit"}, "tweet", "hate"),
        ({"id": "id", "tweet": "prose", "sentiment": "constant"}, "tweet", "sentiment"),
    ],
)
def test_clear_columns_are_picked(read, table, kinds, text, label):
    columns = read(table(**kinds)).columns
    assert (columns.text, columns.label) == ((text,), (label,))


@pytest.mark.parametrize(
    ("kinds", "option"),
    [
        ({"premise": "prose", "hypothesis": "prose", "label": "bit"}, "--text"),
        ({"text": "prose", "colour": "word", "stars": "stars"}, "--label"),
        ({"text": "prose", "topic": "word", "sentiment": "bit"}, "--label"),
        ({"text": "prose", "verified": "bit", "helpful": "other bit"}, "--label"),
        ({"id": "id", "text": "prose", "link": "url"}, "--label"),
    ],
)
def test_unclear_columns_are_listed_with_samples_and_the_option(read, table, kinds, option):
    with pytest.raises(InputError, match=f"Pass {option}") as refusal:
        read(table(**kinds))
    assert all(repr(name) in str(refusal.value) for name in kinds)
    assert "This is review number 0" in str(refusal.value)


def test_columns_are_named_in_any_case_or_by_number_and_texts_are_joined(read, table, pairs):
    dataset = read(table(Title="title", Body="title", a="word", b="bit"), text=("title", "2"), label=("4",))
    assert pairs(dataset)[1] == ("Title 1\nTitle 1", "1")
    assert dataset.columns.text == ("Title", "Body")


def test_a_wrong_name_lists_the_columns(read, table):
    with pytest.raises(InputError, match=r"(?s)no column 'nope'.*'colour'.*--label"):
        read(table(text="prose", colour="word"), label=("nope",))


def test_remembered_columns_are_used_where_the_file_has_them(save, table):
    remembered = ReadOptions(("title",), ("colour",))
    path = save(table(text="prose", title="title", colour="word", label="bit"))
    assert read_dataset(path, remembered=remembered).columns.label == ("colour",)
    assert read_dataset(path, ReadOptions(text=("text",)), remembered=remembered).columns.text == ("text",)
    afresh = read_dataset(save(table(body="prose", kind="word")), remembered=remembered).columns
    assert (afresh.text, afresh.label) == (("body",), ("kind",))


def test_remembered_positions_do_not_swap_text_and_label(save, as_csv, pairs, reviews):
    remembered = ReadOptions(("column 2",), ("column 1",))
    assert pairs(read_dataset(save(as_csv(reviews)), remembered=remembered)) == reviews


def test_groups_follow_their_rows_and_an_empty_cell_is_its_own_group(read):
    content = "text,label,who\na b,x,ann\nc d,,bo\ne f,y,\ng h,x,ann\ni j,y,\n"
    first, blank, again, other_blank = read(content, group="who").groups
    assert first == again
    assert len({first, blank, other_blank}) == 3


@pytest.fixture
def times(read, as_csv):
    def times(*cells):
        rows = [(f"text {row}", "ab"[row % 2], cell) for row, cell in enumerate(cells)]
        return read(as_csv([("text", "label", "when"), *rows]), time="when").times

    return times


@pytest.mark.parametrize(
    "ascending",
    [
        ("2023-12-31", "2024-01-02T10:00:00+05:00", "2024-01-02T06:00:00Z"),
        ("13/01/2024", "01/02/2024", "02/02/2024 09:00"),
        ("1/2/24", "1/13/24 9:00 AM", "1/13/24 1:00 PM", "2/1/24"),
        ("02.01.2024", "01.02.2024"),
        ("2024/1/2", "2024/2/1"),
        ("31 Jan 2024", "February 1, 2024", "Mon Apr 08 22:19:45 PDT 2024"),
        ("2024年1月9日", "2024年1月10日"),
        ("9", "10", "45292.5", "1704067200"),
        ("", "2024-01-01"),
        ("01/01/2024", "01/02/2024"),  # ambiguous, but in the same order either way
    ],
)
def test_dates_as_people_write_them(times, ascending):
    found = times(*ascending)
    assert (found[:-1] < found[1:]).all()


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (("01/02/2024", "02/01/2024"), "row 1: '01/02/2024' could have the day or the month first"),
        (("13/01/2024", "01/13/2024"), "row 2: '01/13/2024' has the month first"),
        (("2024-01-01", "last week"), "row 2: 'last week' is not a date"),
        (("2024-01-01", "March 3"), "row 2: 'March 3' is not a date with a year"),
    ],
)
def test_unclear_dates_are_refused(times, cells, cause):
    with pytest.raises(InputError, match=cause):
        times(*cells)


def stock_reply(row):
    return (
        f"Thank you for writing to us. Our team reads every message and will be glad to help you ({row}). "
        * 2
    )


@pytest.mark.parametrize(
    ("names", "reply", "text"),
    [
        (("content", "replyContent"), stock_reply, "content"),
        (("review", "owner_note"), stock_reply, None),
        (("question", "answer"), stock_reply, None),
        (("said", "follow_up"), lambda row: stock_reply(row) * (row % 4 > 0), None),
        (("title", "body"), stock_reply, "body"),
    ],
)
def test_a_longer_reply_is_never_taken_for_the_text(read, as_csv, names, reply, text):
    content = as_csv([(*names, "label"), *((t, reply(row), y) for row, (t, y) in enumerate(ROWS))])
    if text:
        assert read(content).columns.text == (text,)
    else:
        with pytest.raises(InputError, match="Pass --text"):
            read(content)


def test_predictions_are_labels_only_when_named(read, as_csv, pairs):
    content = as_csv([("", "text", "prediction"), *((row, *pair) for row, pair in enumerate(ROWS))])
    with pytest.raises(InputError, match="a model's output in 'prediction'"):
        read(content)
    assert pairs(read(content, label=("prediction",))) == ROWS
    rows = [(text, QUEUES[row % 2], label) for row, (text, label) in enumerate(ROWS)]
    assert pairs(read(as_csv([("text", "predicted_label", "topic"), *rows]))) == ROWS
    with pytest.raises(InputError, match="'label', 'corrected_label'"):
        read(as_csv([("text", "label", "corrected_label"), *rows]))
