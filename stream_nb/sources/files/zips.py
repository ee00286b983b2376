"""Zip archives. One may hold a log, or mail, or be an Excel workbook."""

import re
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from stream_nb.errors import listed
from stream_nb.sources.files.file import File

# A small file must not keep the reader busy for hours. Logs and workbooks shrink 5 to 30 times.
MAX_EXPANSION = 200
ALWAYS_UNPACKED = 16 * 2**20

_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_MAIL = re.compile(r"(?i)\.(eml|mbo?x)$|(^|/)(mbox|(cur|new)/[^/]+)$")
_NOTES = re.compile(r"(?i)(readme|licen[cs]e|archive_browser)\b.*|.*\.(md|names|pdf)")
_OTHER_WORKBOOKS = {"xl/workbook.bin", "content.xml", "Index/Document.iwa"}
_FAULTS = (BadZipFile, NotImplementedError, ValueError, EOFError, OverflowError)


def unzip(file: File, stack: ExitStack, depth: int = 2) -> None:
    """Leaves `file` as the one log in the archive, or else sets `file.archive`."""
    if not file.head.startswith(_MAGIC):
        return
    if not depth:
        raise file.error("zip archives lie inside one another; unpack them")
    try:
        archive = stack.enter_context(ZipFile(stack.enter_context(file.on_disk())))
    except _FAULTS as error:
        raise file.error(f"the zip archive or workbook is cut short or damaged ({error})") from None
    _check_limits(archive, file)
    if _OTHER_WORKBOOKS.intersection(archive.namelist()):
        raise file.error("of spreadsheets, only .xlsx is read; save the sheet as .xlsx or CSV")
    found = members(archive)
    if len(found) == 1 and not is_workbook(archive):
        (member,) = found
        content = stack.enter_context(open_member(archive, member, file))
        file.inner_name, size = member.filename, member.file_size or 1
        file.progress = lambda: 1.0 if content.closed else content.tell() / size
        file.unpack(content.read)
        file.decompress(live=False)
        unzip(file, stack, depth - 1)
    elif is_workbook(archive) or any(_MAIL.search(member.filename) for member in found):
        file.archive = archive
    elif found:
        names = listed([member.filename for member in found])
        raise file.error(f"the zip archive holds {names}; unpack it, and name the files to read")
    else:
        raise file.error("the zip archive holds no log")


def is_workbook(archive: ZipFile) -> bool:
    return "xl/workbook.xml" in archive.namelist()


def members(archive: ZipFile) -> list[ZipInfo]:
    """Lists the files, without the hidden ones that macOS adds and notes such as a README."""
    return [
        member
        for member in archive.infolist()
        for name in [PurePosixPath(member.filename).name]
        if name and not (member.is_dir() or name.startswith(".") or _NOTES.fullmatch(name))
    ]


def open_member(archive: ZipFile, member: ZipInfo, file: File) -> IO[bytes]:
    try:
        return archive.open(member)
    except _FAULTS as error:
        raise file.error(f"the zip archive is damaged ({error}); copy it again") from None


def _check_limits(archive: ZipFile, file: File) -> None:
    """Refuses an archive that would unpack to too much.

    The sizes in the index can be trusted, as `zipfile` never gives more than they say.
    """
    entries = archive.infolist()
    if any(entry.flag_bits & 1 for entry in entries):
        raise file.error("the zip archive is encrypted; unpack it first")
    # With other methods, `zipfile` unpacks a block whole before it looks at the size.
    if any(entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for entry in entries):
        raise file.error("the zip archive is not compressed with Deflate; unpack it first")
    size = sum(entry.file_size for entry in entries)
    if size > max(ALWAYS_UNPACKED, MAX_EXPANSION * archive.start_dir):
        raise file.error(
            f"would unpack to {size:,} bytes, over {MAX_EXPANSION} times its size; "
            "if you trust it, unpack it or save it as CSV"
        )
