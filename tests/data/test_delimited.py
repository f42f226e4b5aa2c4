import bz2
import csv
import gzip
import lzma

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from textjury.data.dataset import ReadOptions
from textjury.data.stream import stream_texts
from textjury.errors import InputError
from textjury.io import decoding

HEADER = ("text", "label")
seeded = settings(
    derandomize=True, max_examples=80, deadline=None, suppress_health_check=list(HealthCheck), database=None
)


@pytest.mark.parametrize(
    "header", [[HEADER], [("Urteil des Gastes", "Note")], []], ids=["known", "other", "none"]
)
@pytest.mark.parametrize("separator", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_dialect_gives_the_same_rows(
    read, pairs, as_csv, reviews, header, separator, quoting, line_end
):
    content = as_csv(header + reviews, delimiter=separator, quoting=quoting, lineterminator=line_end)
    assert pairs(read(content)) == reviews


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_every_encoding_gives_the_same_rows(read, pairs, as_csv, reviews, encoding):
    assert pairs(read(as_csv([HEADER, *reviews]).encode(encoding))) == reviews


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_compression_is_found_whatever_the_name(read, pairs, as_csv, reviews, pack):
    assert pairs(read(pack(as_csv([HEADER, *reviews]).encode()), "download")) == reviews


@pytest.mark.parametrize(
    "change",
    [
        lambda table: "Guest reviews\r\n\r\n" + table,
        lambda table: "Guest reviews,\r\n,\r\n" + table,
        lambda table: "Exported by,Ana\r\nDate,2024-01-31\r\n\r\n" + table,
        lambda table: "# made on Friday, by a script\r\n" + table,
        lambda table: "sep=,\r\n" + table,
        lambda table: "\r\n\r\n" + table + "\r\n  \r\n",
        lambda table: table + ",\r\n,\r\n",
        lambda table: table.rstrip(),
        lambda table: table.replace("\r\n", "\r"),
        lambda table: table.replace("\r\n", "\r\r\n"),
        lambda table: table.replace("\r\n", ",\r\n"),
        lambda table: table.replace("d\r\n", "d,\r\n"),
        lambda table: table.replace("text,label", " Text , LABEL "),
        lambda table: table.replace("text,label", "0,1"),
        lambda table: table.replace(",good", ", good").replace(",bad", ", bad").replace(",label", ", label"),
        lambda table: table.replace("bad\r\n", "bad\r\ntext,label\r\n", 1),
        lambda table: "```csv\r\n" + table + "```\r\n",
        lambda table: table + "(24 rows affected)\r\n",
    ],
)
def test_what_surrounds_a_table_changes_nothing(read, pairs, as_csv, reviews, change):
    assert pairs(read(change(as_csv([HEADER, *reviews])))) == reviews


@pytest.mark.parametrize(
    "header", [("", *HEADER), ("Unnamed: 0", *HEADER), HEADER], ids=["pandas", "twice", "R"]
)
def test_an_index_column_shifts_nothing(read, pairs, as_csv, reviews, header):
    rows = [(number, *row) for number, row in enumerate(reviews, 1)]
    assert pairs(read(as_csv([header, *rows]))) == reviews


def test_quotes_escaped_with_backslashes(read, pairs, as_csv, reviews):
    content = as_csv([HEADER, *reviews], doublequote=False, escapechar="\\", quoting=csv.QUOTE_ALL)
    assert pairs(read(content)) == reviews


@pytest.mark.parametrize(
    "header",
    [
        "text,class\n",
        "% Reviews\n@RELATION r\n\n@attribute text string\n@attribute class {good,bad}\n@data\n",
    ],
)
def test_single_quotes_as_weka_writes_them(read, pairs, reviews, header):
    rows = [(text.replace("\n", " "), label) for text, label in reviews]
    lines = ["'{}',{}\n".format(text.replace("'", "\\'"), label) for text, label in rows]
    assert pairs(read(header + "".join(lines))) == rows


def test_quotes_in_an_unquoted_tsv_are_text(read, pairs):
    rows = [('"Never again', "bad"), ("A fine meal", "good"), ('He measured 12"', "bad"), ("Wow", "good")]
    assert pairs(read("".join(f"{label}\t{text}\n" for text, label in rows), "data.tsv")) == rows


def test_a_quoted_line_break_and_tab_stay_in_their_text(read, pairs, as_csv):
    rows = [("one\ntwo\tthree", "bad"), ("A fine meal", "good"), ("Too salty", "bad")]
    assert pairs(read(as_csv([row[::-1] for row in [HEADER, *rows]], delimiter="\t"), "data.tsv")) == rows


def test_two_stray_quotes_late_in_a_tsv_do_not_pair_up(read):
    dataset = read("a\tnothing to see here\n" * 60_000 + 'b\t"Never again\na\tfine\nb\tjust 12"\n', "a.tsv")
    assert len(dataset) == 60_003
    assert "line 60001" in dataset.notes[0]


def test_one_accent_after_megabytes_of_ascii(read):
    content = "text,label\n" + "nothing to see here,a\n" * 100_000 + "le café était très bon à côté,b\n"
    assert read(content.encode("cp1252")).texts[-1].as_py() == "le café était très bon à côté"


def test_the_encoding_can_be_named(read):
    content = "text,label\nдa,x\nнет,y\n".encode("koi8-r")
    assert read(content, encoding="koi8-r").texts[1].as_py() == "нет"
    with pytest.raises(InputError, match=r"data\.csv, line 2: .*--encoding"):
        read(content, encoding="utf-8")
    with pytest.raises(InputError, match="no encoding 'klingon'"):
        read(content, encoding="klingon")


def test_a_quote_that_never_closes_swallows_no_row(read, pairs):
    dataset = read('label,text\na,fine so far\nb,"never closed\na,next row\nb,"properly quoted"\na,last\n')
    assert [text for text, _ in pairs(dataset)][1:4] == ['"never closed', "next row", "properly quoted"]
    assert "data.csv, line 3" in dataset.notes[0]


@pytest.mark.parametrize("order", [1, -1], ids=["text first", "text last"])
def test_unquoted_separators_in_the_text_are_rejoined_and_reported(read, pairs, order):
    rows = [(f"plain text number {row}", "ab"[row % 2]) for row in range(20)]
    rows[7] = ("one, two, three", "b")
    dataset = read("".join(",".join(row[::order]) + "\n" for row in [HEADER, *rows]))
    assert pairs(dataset) == rows
    assert "line 9" in dataset.notes[0]


def test_extra_cells_that_fit_nowhere_are_refused_with_their_line(read):
    with pytest.raises(InputError, match=r"data\.csv, line 5: 3 cells where the table has 2"):
        read('text,label\n"two\nlines",a\nsome more,b\nwhat now,a,surplus\nthe end,b\n')


def test_a_short_row_is_reported_with_its_line(read):
    dataset = read("text,label\nfirst one,a\nno label here\nthird one,b\n")
    assert dataset.row_numbers.tolist() == [1, 3]
    assert "data.csv, line 3" in dataset.notes[0]


def test_controls_inside_a_text_survive(read, pairs, as_csv):
    rows = [("a\tb\0c", "x"), ("d\r\ne\x0cf\u2028g", "y"), ("\x1b[31mred\x1b[0m", "x"), ("NaN", "y")]
    assert pairs(read(as_csv([HEADER, *rows]))) == rows


def test_one_huge_text_among_short_ones(read, pairs, as_csv, reviews):
    reviews[0] = ('a "long",\nstory ' * 330_000, "good")
    assert pairs(read(as_csv([HEADER, *reviews]))) == reviews


cells = st.text("ab ,;\t|\"'\\\n\r\0é字", max_size=12)


@seeded
@given(
    rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=12),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    block=st.integers(3, 200),
    irregular=st.booleans(),
)
def test_any_table_streams_back_in_blocks_of_any_size(
    save, as_csv, monkeypatch, rows, separator, quoting, block, irregular
):
    monkeypatch.setattr(decoding, "BATCH_BYTES", block)
    rows = [[str(number), *row] for number, row in enumerate(rows)]
    content = as_csv([("id", *HEADER), *rows], delimiter=separator, quoting=quoting)
    content += "  \r\n" * irregular  # which Arrow refuses, so that the forgiving parser takes over
    batches = stream_texts(save(content), ReadOptions(), ReadOptions()).table.batches
    assert [list(row.values()) for batch in batches for row in batch.cells.to_pylist()] == rows


@seeded
@given(
    content=st.text("ab1 ,;\t\"'\\\n\r[]{}:", max_size=40), name=st.sampled_from(["a.csv", "a.txt", "a.json"])
)
def test_any_content_is_read_or_refused_by_name(read, save, content, name):
    def outcome(attempt):
        try:
            return attempt()
        except InputError as error:
            return name in str(error)

    assert outcome(lambda: read(content, name).source.endswith(name))
    path = save(content, name)
    assert outcome(lambda: list(stream_texts(path, ReadOptions(), ReadOptions()).predicted(lambda texts: {})))
