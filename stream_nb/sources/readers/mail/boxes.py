"""Finds the messages in an mbox, a Maildir, folders or an archive, and labels them by folder."""

import email
import hashlib
import os
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from stream_nb.records import Record, Rejection
from stream_nb.sources.files import zips
from stream_nb.sources.files.file import File, plain_name
from stream_nb.sources.files.formats import is_mail, is_tar
from stream_nb.sources.lines import line_blocks
from stream_nb.sources.readers.mail.flags import gmail_class, gmail_labels, is_deleted
from stream_nb.sources.readers.mail.message import read_message
from stream_nb.sources.reading import Reading

MAX_MESSAGE_BYTES = 64 * 2**20

_SEPARATOR = re.compile(rb"From \S* .*\d:\d\d.* \d{4}")
_BARE_SEPARATOR = re.compile(rb"From (?:-|\S+@\S+)? *")  # only if a header follows
_NAMED_AS_CLASS = re.compile(r"(?i)ham|spam|junk")
_ESCAPED_FROM = re.compile(rb"^>(>*From )", re.MULTILINE)
# What mail programs keep beside the messages.
_BOOKKEEPING = re.compile(
    r"\..*|dovecot.*|courier.*|maildir(folder|size)|subscriptions|cmds|table_of_contents|.*\.msf"
)

Item = Record | Rejection


class MailReader:
    """Reads one file, archive or folder that the user named."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._deleted = 0
        self._labels: set[str] = set()  # Gmail's

    def file(self, file: File) -> Iterator[Item]:
        if file.archive or is_tar(file.head):
            around = plain_name(file.name).name.split(".")[0]
            for member in _zip_members(file) if file.archive else _tar_members(file):
                member.decompress(live=False)
                yield from self._member(member, PurePath(around, member.inner_name))
        else:
            name = file.inner_name
            path = None if name == "stdin" else PurePath(os.path.abspath(name))
            is_mbox = file.head.startswith(b"From ") and not name.lower().endswith(".eml")
            yield from self._messages(file, path, is_mbox=is_mbox, alone=self._reading.alone)
        self._warn(file.name)

    def folder(self, name: str, files: Iterable[File]) -> Iterator[Item]:
        for file in files:
            yield from self._member(file, PurePath(os.path.abspath(file.name)))
        self._warn(name)

    def _warn(self, name: str) -> None:
        if self._labels and self._labels.isdisjoint(("Opened", "Unread", "Archived", "Sent")):
            self._reading.warn(
                f"{name}: Gmail's labels are not in English, so its folders and states pass for "
                'classes; list your own in events.rename_labels, as in { Work = "Work" }'
            )
        if self._deleted:
            count = f"{self._deleted:,} message{'s' * (self._deleted > 1)}"
            self._reading.warn(f"{name}: left out {count} that the mail program marked as deleted")

    def _member(self, file: File, path: PurePath) -> Iterator[Item]:
        """Reads a file of a folder or an archive, as an mbox or as one message.

        Single messages may also start with "From ", so the name decides.
        """
        name = plain_name(path.name)
        undelivered = path.parent.name == "tmp" and re.match(r"\d{9,}\.", name.name)  # in a Maildir
        if undelivered or _BOOKKEEPING.fullmatch(name.name) or not file.head:
            return
        named_so = name.suffix.lower() in (".mbox", ".mbx") or not re.search(r"[.\d]", name.name)
        is_mbox = named_so and file.head.startswith(b"From ")
        yield from self._messages(file, path, is_mbox=is_mbox, alone=False)

    def _messages(
        self, file: File, path: PurePath | None, *, is_mbox: bool, alone: bool
    ) -> Iterator[Item]:
        label = _label(path, is_mbox=is_mbox) if path else ""
        renamed = self._reading.settings.events.rename_labels
        # Where the user has sorted mail into boxes, those are the classes.
        sorted_by_user = label in renamed or _NAMED_AS_CLASS.fullmatch(label)
        is_all_mail = alone or label.lower().startswith("all mail")
        unsorted = is_mbox and is_all_mail and not sorted_by_user
        for number, raw in enumerate(_split(file.blocks) if is_mbox else [_whole(file.blocks)], 1):
            place = Record(b"", file.name, number)
            if raw is None:
                detail = f"the message is larger than {MAX_MESSAGE_BYTES:,} bytes"
                yield Rejection(place, "too_large", detail)
            elif not is_mail(raw):
                yield Rejection(place, "bad_event", "not an e-mail: it starts with no header")
            else:
                try:
                    place.body = self._body(raw, file.name, label, unsorted=unsorted)
                except (RecursionError, ValueError, LookupError, TypeError):
                    yield Rejection(place, "bad_event", "the message's structure is unreadable")
                if place.body:
                    yield place

    def _body(
        self, raw: bytes, name: str, label: str, *, unsorted: bool
    ) -> dict[str, object] | None:
        events = self._reading.settings.events
        raw = raw.replace(b"\r\n", b"\n").rstrip(b"\n")
        if raw.startswith(b"From "):
            raw = raw.partition(b"\n")[2]
        message = email.message_from_bytes(raw)
        if is_deleted(message, name):
            self._deleted += 1
            return None
        if unsorted and "X-Gmail-Labels" in message:
            self._labels.update(labels := gmail_labels(message))
            label = gmail_class(labels, events.rename_labels)
        features, time = read_message(message, self._reading.settings.source.encoding)
        # Senders choose the Message-ID, and some repeat it.
        digest = hashlib.blake2b(raw, digest_size=10).hexdigest()
        roles = {events.id: digest, events.time: time, events.label: label or None}
        return {path: value for path, value in roles.items() if path} | {"features": features}


def _tar_members(file: File) -> Iterator[File]:
    try:
        with tarfile.open(fileobj=file.stream(), mode="r|") as archive:
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # or it keeps them all
                if member.isfile() and (content := archive.extractfile(member)):
                    yield file.member(member.name, content.read)
    except tarfile.TarError as error:
        raise file.error(f"the archive is cut short or damaged ({error})") from None


def _zip_members(file: File) -> Iterator[File]:
    assert file.archive
    for member in zips.members(file.archive):
        with zips.open_member(file.archive, member, file) as content:
            yield file.member(member.filename, content.read)


def _label(path: PurePath, *, is_mbox: bool) -> str:
    folder = plain_name(str(path)) if is_mbox and path.name != "mbox" else path.parent
    if not is_mbox and folder.name in ("cur", "new") and folder.parent.name:
        folder = folder.parent
    name = re.sub(r"(?i)\.mbo?x$", "", folder.name).lstrip(".")
    return name.encode(errors="replace").decode()


def _whole(blocks: Iterable[bytes]) -> bytes | None:
    raw = bytearray()
    for block in blocks:
        raw += block
        if len(raw) > MAX_MESSAGE_BYTES:
            return None
    return bytes(raw)


def _split(blocks: Iterable[bytes]) -> Iterator[bytes | None]:
    """Splits an mbox. The standard library's reader takes no pipe or compressed file."""
    message: bytearray | None = bytearray()
    first, bare = True, 0  # `bare` is the length of the line before, if it may be a separator
    for lines in line_blocks(blocks, MAX_MESSAGE_BYTES):
        if lines is None:
            message = None
        for line in lines or ():
            if bare and is_mail(line):
                yield _unescaped(message and message[:-bare])
                message = bytearray()
            bare = 0
            if line.startswith(b"From "):
                if first or _SEPARATOR.match(line[:300]):
                    if not first:
                        yield _unescaped(message)
                    message, first = bytearray(), False
                    continue
                bare = len(line) + 1 if _BARE_SEPARATOR.fullmatch(line) else 0
            if message is not None:
                message += line + b"\n"
                if len(message) > MAX_MESSAGE_BYTES:
                    message = None
    yield _unescaped(message)


def _unescaped(message: bytearray | None) -> bytes | None:
    return None if message is None else _ESCAPED_FROM.sub(rb"\1", bytes(message))
