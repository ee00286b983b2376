"""Excel workbooks and zip archives."""

import gzip
import io
import zipfile
from datetime import datetime

import openpyxl
import pytest

from stream_nb.errors import InputError
from stream_nb.sources.readers.tables import workbook as reader

ROWS = [
    ["id", "Time", "text", "amount", "new", "Label"],
    [7, datetime(2024, 1, 2, 10), " win\nnow ", 1.234, True, 1.0],
    [8, "13/01/2024", None, "$1,200.00", False, 0],
]
CSV = """id,Time,text,amount,new,Label
7,2024-01-02 10:00,"win\nnow",1.234,true,1
8,2024-01-13,,1200,false,0"""


def workbook(change=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        change(sheet)
    book.save(content := io.BytesIO())
    return content.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return content.getvalue()


def edited(content, old, new):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old in members["xl/worksheets/sheet1.xml"]
    members["xl/worksheets/sheet1.xml"] = members["xl/worksheets/sheet1.xml"].replace(old, new)
    return zipped(members)


SAME = {
    "plain.xlsx": workbook(Data=ROWS),
    "no suffix": workbook(Data=ROWS),
    "title.xlsx": workbook(Data=[["Report"], [], *([None, *row] for row in ROWS)]),
    "cover.xlsx": workbook(About=[["Label"], ["is 1 for spam"]], Empty=[], Data=ROWS),
    "wrong size.xlsx": edited(workbook(Data=ROWS), b'ref="A1:F3"', b'ref="A1"'),
    "one.zip": zipped({"a/t.csv": CSV, "__MACOSX/a/._t.csv": "\0", "README.txt": "hi"}),
    "packed twice.zip": zipped({"t.csv.gz": gzip.compress(CSV.encode())}),
    "workbook.zip": zipped({"t.xlsx": workbook(Data=ROWS)}),
    "t.xlsx.gz": gzip.compress(workbook(Data=ROWS)),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_events_as_the_csv_file(read, write, name):
    found = read(path := write(name, SAME[name]), need_label=True)
    assert (found.events, found.rejections) == (read(write("t.csv", CSV)).events, [])
    assert (found.records[0].source, found.log.progress) == (str(path), 1)


def test_other_sheets_are_named_and_can_be_chosen(read, write):
    path = write("t.xlsx", workbook(May=ROWS, June=[ROWS[0], ROWS[2]]))
    assert 'read the sheet "May" and not "June"' in read(path).warnings
    found = read(path, source={"sheet": "june"})
    assert ([event["id"] for event in found.events], found.warnings) == (["8"], "")
    with pytest.raises(InputError, match='no sheet "July" among "May", "June"'):
        read(path, source={"sheet": "July"})


def test_cells_are_read_as_the_sheet_shows_them(read, write):
    def change(sheet):
        sheet["A2"].number_format = "00000"
        sheet.merge_cells("C2:C3")

    rows = [["zip", "x", "label"], [1234, 1.234, "a"], ["02134", "#DIV/0!", None]]
    found = read(write("t.xlsx", workbook(change, Data=rows)), source={"decimal": ","})
    assert [list(event.values()) for event in found.events] == [
        ["01234", 1.234, "a"],
        ["02134", None, None],
    ]
    assert "merged cells C2:C3" in found.warnings


def encrypted():
    content = bytearray(zipped({"t.csv": CSV}))
    content[content.index(b"PK\x01\x02") + 8] |= 1
    return bytes(content)


REFUSED = {
    "no saved results": workbook(Data=[["x", "label"], [1, "=A2>0"], [2, "=A3>0"]]),
    "over 2,000 columns": workbook(lambda sheet: sheet.cell(2, 16_000, 1), Data=ROWS),
    "over 1,048,576 rows": edited(workbook(Data=ROWS), b'<row r="3"', b'<row r="999999999999"'),
    "workbook is damaged": edited(
        workbook(Data=ROWS), b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]><worksheet'
    ),
    "cut short": workbook(Data=ROWS)[:-30],
    "only .xlsx": zipped({"mimetype": "", "content.xml": ""}),
    "old or encrypted": b"\xd0\xcf\x11\xe0\xa1\xb1",
    'holds "a.csv", "b.csv"': zipped({"a.csv": CSV, "b.csv": CSV}),
    "holds no log": zipped({}),
    "is encrypted": encrypted(),
    "Deflate": zipped({"t.csv": CSV}, zipfile.ZIP_BZIP2),
    "over 200 times its size": zipped({"t.csv": b"\n" * 17 * 2**20}),
    "inside one another": zipped({"a.zip": zipped({"b.zip": zipped({"t.csv": CSV})})}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusals_name_their_cause(read, write, cause):
    with pytest.raises(InputError, match=cause):
        read(write("file", REFUSED[cause]))


def test_texts_past_the_limit_are_not_loaded(read, write, monkeypatch):
    monkeypatch.setattr(reader, "MAX_HELD_BYTES", 100)
    with pytest.raises(InputError, match="save the sheet as CSV"):
        read(write("t.xlsx", SAME["plain.xlsx"]))


def test_a_folders_workbook_is_not_read_beside_its_export(read, write, tmp_path):
    write("log/t.xlsx", SAME["plain.xlsx"])
    assert len(read(tmp_path / "log").events) == 2
    write("log/t.csv", CSV)
    found = read(tmp_path / "log")
    assert (len(found.events), 'left out "t.xlsx"' in found.warnings) == (2, True)
