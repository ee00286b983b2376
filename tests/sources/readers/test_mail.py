import base64
import email
import mailbox
import shutil
from email.message import EmailMessage

import pytest

from stream_nb.errors import InputError
from stream_nb.sources.readers.mail.message import read_message


def message(day, body):
    return (
        f"Received: by mx.example.org;\n {day} Jan 2024 10:00:00 +0000\n"
        "Received: by relay.example.org; 1 Jan 2020 10:00:00 +0000\n"
        f"From: a@example.org\nSubject: day {day}\nDate: 1 Jan 2019 10:00:00 +0000\n\n{body}\n"
    ).encode()


MAIL = {
    "ham": [message(3, "lunch?\n\nFrom here on"), message(1, "hello")],
    "spam": [message(2, "WIN")],
}


def test_every_way_of_storing_mail_gives_the_same_events(read, write, tmp_path):
    (tmp_path / "maildirs").mkdir()
    (tmp_path / "mboxes").mkdir()
    for label, messages in MAIL.items():
        mbox = mailbox.mbox(tmp_path / "mboxes" / f"{label}.mbox")
        maildir = mailbox.Maildir(tmp_path / "maildirs" / label)
        for number, raw in enumerate(messages):
            write(f"folders/{label}/{number}.eml", raw.replace(b"\n", b"\r\n"))
            mbox.add(raw)
            maildir.add(raw)
        mbox.close()
    write("maildirs/ham/tmp/unfinished", message(9, "not delivered"))
    write("folders/.DS_Store", b"\0\0")
    archive = shutil.make_archive(tmp_path / "mail", "gztar", tmp_path, "folders")

    events = read(tmp_path / "folders").events
    assert [(event["time"][:10], event["label"]) for event in events] == [
        ("2024-01-01", "ham"),
        ("2024-01-02", "spam"),
        ("2024-01-03", "ham"),
    ]
    assert events[2]["features"]["body"] == "lunch?\n\nFrom here on"
    mboxes = sorted((tmp_path / "mboxes").iterdir())
    zipped = shutil.make_archive(tmp_path / "mail", "zip", tmp_path, "folders")
    for names in ([archive], [zipped], [tmp_path / "maildirs"], [tmp_path / "mboxes"], mboxes):
        found = read(*names)
        assert (found.events, found.rejections) == (events, [])
    stored = read(*mboxes, source={"order": "stored"})
    assert (stored.events, stored.lines) == ([events[2], events[0], events[1]], [1, 2, 1])


def test_features():
    mail = EmailMessage()
    mail["From"] = '"a@bank.example" <Sales@Shop.Example>'
    mail["To"] = "a@example.org, b@example.org"
    mail["Subject"] = "*****SPAM***** [SPAM] GRÜßE now!"
    mail["Date"] = "Wed, 31 Jan 2024 15:30:00 +0100"
    mail["X-Spam-Flag"] = "YES"
    page = '<style>p {}</style><a href="http://x.example">Caf&eacute;</a> B<!-- x -->IG für'
    mail.set_content(page, subtype="html", charset="latin-1", cte="base64")
    mail.add_attachment(b"MZ", "application", "octet-stream", filename="bill.EXE")
    assert read_message(email.message_from_bytes(mail.as_bytes()), "utf-8") == (
        {
            "subject": "GRÜßE now!",
            "body": "Café BIG für",
            "sender_domain": "shop.example",
            "recipients": 2,
            "is_reply": False,
            "has_html": True,
            "attachments": 1,
            "attachment_types": "exe",
            "links": 1,
            "subject_capitals": 0.5,
            "body_capitals": 0.4,
            "exclamations": 1,
            "body_length": 12,
        },
        "2024-01-31T15:30:00+01:00",
    )


def test_an_unknown_charset_and_a_wild_date():
    raw = b"Subject: \xe9\nDate: 1 Jan 0102 1:00\nContent-Type: text/plain; charset=x\n\ncaf\xe9"
    features, time = read_message(email.message_from_bytes(raw), "cp1252")
    assert (features["subject"], features["body"], time) == ("é", "café", None)


def test_what_is_no_message_is_rejected(read, write, tmp_path):
    nested = "".join(f"Content-Type: multipart/mixed; boundary={n}\n\n--{n}\n" for n in range(2000))
    write("ham/1", message(1, "hello"))
    write("ham/2", "A note to self")
    write("ham/3", nested)
    found = read(tmp_path / "ham")
    assert len(found.events) == 1
    assert [rejection.record.source[-1] for rejection in found.rejections] == ["2", "3"]


def test_an_archive_that_is_cut_short(read, write, tmp_path):
    write("ham/1", message(1, "hello " * 9000))
    archive = shutil.make_archive(tmp_path / "mail", "tar", tmp_path, "ham")
    with open(archive, "r+b") as file:
        file.truncate(20_000)
    with pytest.raises(InputError, match="cut short"):
        read(archive)


def mbox(*messages, separator="From - Wed Mar 13 09:00:00 2024"):
    """Each message is a pair of extra headers and a body."""
    return "".join(
        f"{separator}\nFrom: a@example.org\nDate: 1 Jan 2024 10:00 +0000\n{headers}\n{body}\n\n"
        for headers, body in messages
    )


def bodies(found):
    return [event["features"]["body"] for event in found.events]


def body_of(raw):
    return read_message(email.message_from_bytes(raw), "utf-8")[0]["body"]


def test_deleted_copies_are_left_out(read, write, tmp_path):
    marks = ["X-Mozilla-Status: 0009", "X-Mozilla-Status2: 00200000", "X-Status: AD"]
    kept = "X-Mozilla-Status: 0011\nX-Mozilla-Status2: 10000000\nX-Status: AF\n"
    write("mail/Inbox", mbox(*((f"{mark}\n", "gone") for mark in marks), (kept, "kept")))
    write("mail/Junk/new/1700000001.Tom", message(2, "new"))
    write("mail/Junk/cur/1700000002.host:2,S", message(3, "seen"))
    write("mail/Junk/cur/1700000003.host:2,ST", message(4, "gone"))
    found = read(tmp_path / "mail")
    assert bodies(found) == ["kept", "new", "seen"]
    assert "left out 4 messages" in found.warnings


@pytest.mark.parametrize("separator", ["From ", "From -", "From a@example.org"])
def test_a_bare_separator(read, write, separator):
    text = mbox(("", "one\n\nFrom \nhere on"), ("", "From me\nNote: two"), separator=separator)
    found = read(write("Inbox", text.replace("\n", "\r\n")))
    assert bodies(found) == ["one\n\nFrom \nhere on", "From me\nNote: two"]


def test_takeouts_labels_are_the_classes(read, write, tmp_path):
    lines = [
        "Inbox,Important,Opened,Category Updates",
        "Work,Spam,Unread",
        'Archived,Opened,\n "Bills, paid"',
        "=?UTF-8?Q?Inbox,B=C3=BCro?=",
        "Opened",
    ]
    text = mbox(*((f"X-Gmail-Labels: {line}\n", "hi") for line in lines))

    def labels(path, **sections):
        return [event["label"] for event in read(path, **sections).events]

    path = write("Takeout/Mail/All mail Including Spam and Trash.mbox", text)
    write("Takeout/archive_browser.html", "<html>")
    archive = shutil.make_archive(tmp_path / "takeout", "zip", tmp_path, "Takeout")
    for name in (path, path.parent, archive, write("export.mbox", text)):
        assert labels(name) == ["Inbox", "Spam", "Bills, paid", "Büro", "Archived"]
    assert labels(path, events={"rename_labels": {"Inbox": "ham"}})[3] == "Inbox"
    assert labels(write("ham.mbox", text)) == ["ham"] * 5


@pytest.mark.parametrize(
    ("charset", "codec", "text"),
    [
        ("iso-8859-8-i", "iso8859-8", "שלום"),
        ("windows-874", "cp874", "สวัสดี"),
        ("gb2312", "gb18030", "會議 㐀"),
        ("ks_c_5601-1987", "cp949", "똠방각하"),
        ("x-sjis", "cp932", "①番"),
        ("iso-8859-1", "cp1252", "5 € “net”"),
        ("iso-2022-kr", "iso2022_kr", "안녕"),
    ],
)
def test_charsets_as_mail_programs_read_them(charset, codec, text):
    encoded = base64.b64encode(text.encode(codec)).decode()
    raw = (
        f"Subject: =?{charset}?B?{encoded}?=\nContent-Type: text/plain; charset={charset}\n"
        f"Content-Transfer-Encoding: base64\n\n{encoded}"
    )
    features = read_message(email.message_from_string(raw), "utf-8")[0]
    assert (features["subject"], features["body"]) == (text, text)


def test_the_body_is_what_a_mail_program_shows():
    def alternatives(page):
        mail = EmailMessage()
        mail.set_content("Your program cannot show HTML.")
        mail.add_alternative(page, subtype="html")
        return mail

    mail = alternatives("<p>claim your prize</p>")
    assert body_of(mail.as_bytes()) == "claim your prize"
    mail.add_attachment("list footer", disposition="inline")
    assert body_of(mail.as_bytes()) == "claim your prize\nlist footer"
    assert body_of(alternatives("<img src=x>").as_bytes()) == "Your program cannot show HTML."


@pytest.mark.parametrize(
    "page",
    [
        '<p>one two</p><div style="DISPLAY : none !important"><b>x</b></div>',
        "<p hidden>x<p>one two",
        'o<span style="font-size:0">x</span>n<b>e</b><br>two',
        '<td style="font-size:0px">x<div style="font:400 14px Arial">one two</div></td>',
        '<i style="font-size:0"><b style="font-size:2em">x</b></i>one two',
        '<div style="visibility:hidden">x<p style="visibility:visible">one</p></div>two',
        '<p style="opacity:0">x</p><p style="max-height:0;overflow:hidden">x</p>one two',
        '<p style="color:transparent">x<a style="color:red">one</a></p>two',
        "<style>.a, #b {display:none} @media print {.c {display:none}}</style>"
        '<p class="z a">x<p id=b>x<p class=c>one two',
        "<html><head><title>x</title></head><body>one</body></html><p>two",
        '<?xml version="1.0" encoding="koi8-r"?><p style="font-size:0.9em">one<!-- x --> two',
        "<div>" * 5000 + "one two",
    ],
    ids=range(12),
)
def test_only_visible_html_is_read(page):
    assert body_of(f"Content-Type: text/html\n\n{page}".encode()) == "one two"


def test_a_page_is_read_up_to_its_limit_of_tags():
    page = "one" + "<b>" * 10_000 + "</i>" * 10_000 + "<p>two"
    assert body_of(f"Content-Type: text/html\n\n{page}".encode()) == "one"
