"""Tells a file's format from its first bytes, and from its name where those leave a doubt."""

import codecs
import re
from typing import Literal

from stream_nb.settings.source import Format, SourceSettings
from stream_nb.sources.files.file import ENCODING_CURE, File, plain_name
from stream_nb.sources.files.zips import is_workbook
from stream_nb.sources.readers.kcat import is_envelope

FileFormat = Format | Literal["xlsx"]

TABLES = ("csv", "parquet", "xlsx")
SUFFIXES: dict[str, FileFormat] = {
    ".json": "json",
    ".jsonl": "json",
    ".ndjson": "json",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
}

_HEADER = rb"[A-Za-z][\w.-]{0,76}:"
_MAIL = re.compile(rb"(?:From [^\n]*\n)?" + _HEADER)
_WHOLE_HEADERS = re.compile(rb"(?:From [^\n]*\n)?(?:" + _HEADER + rb".*\n(?:[ \t].*\n)*){2}")
_KNOWN_HEADER = re.compile(rb"^(?:From|Received|Subject|Message-ID):", re.I | re.MULTILINE)
_OBJECT_LINE = re.compile(rb'(?:^|[\r\n])[ \t]*\{\s*"[^\r\n]*":')
_ARRAY = re.compile(rb"\[\s*(?:\{|\]\s*\Z)")
_INDENTED = re.compile(rb'\{[ \t]*[\r\n]\s*"|\{[^\r\n]*[,\[{][ \t]*[\r\n]+[ \t]+["{]')
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old or encrypted Excel workbook; save it as a plain .xlsx or as CSV",
    b"!BDN": "an Outlook archive; convert it to mbox, for instance with readpst",
    b"SQLite format 3": "an SQLite database; export the table as CSV",
    b"ARROW1": "an Arrow or Feather file; save it as Parquet",
    b"Obj\x01": "an Avro file; convert it to JSON lines or Parquet",
}
# Text that would pass for a table without a header. Each pattern is for the first two lines.
_FOREIGN_LINES = {
    rb"(.*\s)?__label__\S": "fastText's format; convert it to CSV with the columns label and text",
    rb"[+-]?[\d.,]+( qid:\d+)?( \d+:[-+\d.eE]+)+ *(#.*)?$": (
        "libsvm's format; convert it to CSV, as with scikit-learn's load_svmlight_file"
    ),
    rb"[+-]?\d+(\.\d+)?([ :,][+-]?\d+(\.\d+)?)*( [^\s|]*\|\S* +\S|\|\w* .*[a-z]:-?\d)": (
        "Vowpal Wabbit's format; convert it to CSV, with a column for the label and each namespace"
    ),
}
_FOREIGN_TEXT = {
    rb"(?i)(?:%[^\r\n]*+\s*+)*+@relation\s": "Weka's ARFF format; convert it to CSV",
    rb'(?s)[\[{](?=.*"from_name":).*?"(?:annotations|completions)":\s*\[': (
        "Label Studio's full export; export the project as JSON-MIN or CSV"
    ),
}
_OBJECT = rb"\{(?:[^{}]|" * 4 + rb"\{[^{}]*\}" + rb")*+\}" * 4  # of up to five levels
_KEYED = re.compile(rb"(?:" + _OBJECT + rb'[^{]{1,20}|[^{]{1,300}[\t :|,;-])\{\s*".*\}\s*$')


def find_format(file: File, source: SourceSettings) -> FileFormat:
    """Returns the file's format, and leaves JSON or CSV ready to be read as UTF-8."""
    given, head = source.format, file.head
    named = SUFFIXES.get(plain_name(file.inner_name).suffix.lower())
    if file.archive:
        return "xlsx" if is_workbook(file.archive) else "mail"
    if given in ("parquet", "mail"):
        return given
    if head.startswith(b"PAR1") and (named == "parquet" or b"\0" in head):
        return "parquet"
    if is_tar(head):
        return "mail"
    if not (given or named) and _WHOLE_HEADERS.match(head) and _KNOWN_HEADER.search(head):
        return "mail"
    for magic, description in _FOREIGN.items():
        if head.startswith(magic):
            raise file.error(f"this is {description}")

    file.recode(source.encoding)
    start = file.head[:2000]
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise file.error('this is UTF-16 text; set source.encoding = "utf-16"')
    if start.count(b"\0") > len(start) // 10:
        raise file.error(f"not UTF-8 text, or no format of a log; {ENCODING_CURE}")
    if given or named == "parquet":
        return given or "parquet"
    start = _start(file)
    if named == "xlsx":
        raise file.error("this is no workbook, despite its name; if it is text, set source.format")
    if not source.columns:
        _refuse_foreign_text(start, file)
    if start.startswith(b"{") and is_envelope(start.splitlines()[0]):
        return "kcat"
    if start.startswith(b"{") or _ARRAY.match(start):
        return "json"
    return named or ("json" if _has_object_lines(start) else "csv")


def is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ")


def is_mail(head: bytes) -> bool:
    return bool(_MAIL.match(head))


def is_documents(file: File) -> bool:
    """Tells whether JSON is laid out in some other way than one object to a line."""
    start = _start(file)
    return bool(_ARRAY.match(start) or _INDENTED.match(start))


def _start(file: File) -> bytes:
    return file.head.removeprefix(codecs.BOM_UTF8).lstrip()


def _refuse_foreign_text(start: bytes, file: File) -> None:
    for pattern, description in _FOREIGN_TEXT.items():
        if re.match(pattern, start):
            raise file.error(f"this is {description}")
    lines = start.splitlines()[:2] or [b""]
    for pattern, description in _FOREIGN_LINES.items():
        if all(re.match(pattern, line) for line in lines):
            raise file.error(f"this is {description}")
    if all(_KEYED.match(line) and not line.startswith(b"[") for line in lines):
        raise file.error(
            "each line has a key or another prefix before its JSON; dump the topic with `kcat -J` "
            "or without keys, or cut the prefix off, as `cut -f2-` does up to a tab"
        )


def _has_object_lines(start: bytes) -> bool:
    """Tells whether the text has a JSON object on each line.

    A log that was cut by size starts in the middle of a line.
    """
    lines = [line for line in start.splitlines()[:10] if line.strip()]
    return 2 * sum(bool(_OBJECT_LINE.match(line)) for line in lines) >= len(lines)
