"""Seeded fuzzing of the readers. Anything but records or a refusal is a bug."""

import io
import json
import random
import tarfile
import zipfile
from collections import Counter
from email.message import EmailMessage

import msgspec
import openpyxl
import pytest

from stream_nb.errors import InputError
from stream_nb.events.builder import EventBuilder
from stream_nb.settings import Settings

ROUNDS = 80
TABLE = [["id", "time", "x", "x", "price", "label"]] + [
    [n, f"{n + 12}/01/2024", "a b", n / 2, f"(${n},000.50)", "ab"[n % 2]] for n in range(1, 6)
]
PAGE = (
    '<style>.a{font:0/0 a} #b{color:transparent}</style><p class=a>x<b style="font-size:9pt">y</b>'
    '<div style="max-height:0;overflow:hidden;opacity:.5">&eacute;</div>'
)
SCRAPS = [
    b"",
    b"\0",
    b"\xff",
    b'"',
    b"\n",
    b"\nFrom \n",
    b"(" * 1500,
    b"9" * 30,
    b"=?utf-7?Q?+2AA-?=",
]


def mail():
    message = EmailMessage()
    message["Subject"], message["From"] = "Grüße", "a@example.org"
    message["X-Gmail-Labels"], message["X-Mozilla-Status"] = 'Inbox,"a, b"', "0001"
    message["Date"] = "Wed, 31 Jan 2024 15:30:00 +0100"
    message.set_content("plain")
    message.add_alternative(PAGE, subtype="html", cte="8bit")
    message.set_boundary("inner")
    message.add_attachment(b"MZ", "application", "octet-stream", filename="ü.exe")
    message.set_boundary("outer")
    return (b"From \n" + message.as_bytes() + b"\n") * 2


def garbled(chance, content):
    content = bytearray(content)
    for _ in range(chance.choice([1, 2, 6])):
        start, size = chance.randrange(len(content) + 1), chance.choice([0, 1, 1, 4])
        content[start : start + size] = chance.choice([*SCRAPS, *[chance.randbytes(size)] * 5])
    return bytes(content)


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue().rstrip(b"\0") + bytes(1024)


def workbook(chance):
    book = openpyxl.Workbook()
    for row in TABLE:
        book.active.append(row)
    book.save(content := io.BytesIO())
    with zipfile.ZipFile(content) as archive:
        members = {name: archive.read(name) for name in sorted(archive.namelist())}
    name = chance.choice([*members, *["xl/worksheets/sheet1.xml"] * 9])
    return zipped(members | {name: garbled(chance, members[name])})


CSV, MAIL = "\n".join(";".join(map(str, row)) for row in TABLE).encode(), mail()
OBJECTS = [dict(zip(TABLE[0], row, strict=True)) for row in TABLE[1:]]
DUMPED = {"topic": "t", "partition": 0, "offset": 7, "tstype": "create", "ts": 1, "key": "k"}
DUMP = "".join(
    json.dumps(DUMPED | {"headers": ["h", "v"], "payload": json.dumps(payload)}) + "\n"
    for payload in OBJECTS
).encode()
DAMAGED = {
    "json array": lambda chance: garbled(chance, json.dumps(OBJECTS, indent=1).encode()),
    "kcat dump": lambda chance: garbled(chance, DUMP),
    "tar of mail": lambda chance: garbled(chance, tarred({"a/cur/1:2,S": MAIL, "b.mbox": MAIL})),
    "csv": lambda chance: garbled(chance, CSV),
    "mbox": lambda chance: garbled(chance, MAIL),
    "zip": lambda chance: garbled(chance, zipped({"t.csv": CSV})),
    "zip of mail": lambda chance: garbled(chance, zipped({"a.mbox": MAIL, "b/1.eml": MAIL})),
    "workbook": workbook,
}


@pytest.mark.parametrize("kind", DAMAGED)
def test_damage_gives_records_or_a_refusal(read, write, kind):
    builder, tally = EventBuilder(Settings()), Counter()
    for seed in range(ROUNDS):
        try:
            records = read(write("log", DAMAGED[kind](random.Random(seed)))).records
            builder.build(records)
            msgspec.json.encode([record.body for record in records])  # as `feed` does
            tally["read"] += bool(records)
        except InputError:
            tally["refused"] += 1
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    assert tally["read"], "the damage must leave some files readable"
