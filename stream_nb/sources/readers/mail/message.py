"""Turns one e-mail into an event's features and time.

Nothing that a spam filter added is read: no X-Spam header, and no tag in the subject.
"""

import re
from contextlib import suppress
from datetime import UTC
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Any

import webencodings

from stream_nb.sources.readers.mail.visible import visible_text

MAX_BODY_CHARACTERS = 100_000

_MAX_HEADER_CHARACTERS = 10_000
_YEARS = range(1980, 2100)  # senders' clocks are often wildly wrong
_FILTER_TAG = re.compile(
    r"(?:\*{2,9}|[\[{(]) ?(?:(?:possible|probable|suspected) )?(?:spam|junk)\b"
    r"[ \d.:=/?()-]{0,20}(?:\*{2,9}|[\]})])|^spam:",
    re.IGNORECASE,
)
_PAGE = re.compile(r"\s*<(?:html|!doctype html)", re.IGNORECASE)
_LINK = re.compile(r"https?://", re.IGNORECASE)
_EXTENSION = re.compile(r"\.(\w{1,8})\w*\s*$")
_CODECS = {"gb2312": "gb18030", "gbk": "gb18030", "iso-2022-kr": "iso2022_kr"}  # unlike a browser's
_DOMAIN = re.compile(r"@([\w.-]+)")


def read_message(message: Message, encoding: str) -> tuple[dict[str, object], str | None]:
    """Returns a message's features and its time.

    `encoding` is for text that names no charset, or one that does not exist.
    """
    content = _Content(encoding)
    body = content.shown(message).replace("\r\n", "\n")[:MAX_BODY_CHARACTERS]
    subject = " ".join(_FILTER_TAG.sub("", header(message["Subject"], encoding)).split())
    attachments = content.attachments
    domains = _DOMAIN.findall(header(message["From"], encoding))
    recipients = header(message["To"], encoding) + header(message["Cc"], encoding)
    features = {
        "subject": subject,
        "body": body,
        "sender_domain": domains[-1].lower() if domains else None,
        "recipients": recipients.count("@"),
        "is_reply": "In-Reply-To" in message or "References" in message,
        "has_html": bool(content.pages),
        "attachments": len(attachments),
        "attachment_types": " ".join(sorted(set(attachments))) or None,
        "links": len(_LINK.findall("\n".join(content.pages) or body)),
        "subject_capitals": _share_of_capitals(subject),
        "body_capitals": _share_of_capitals(body),
        "exclamations": subject.count("!") + body.count("!"),
        "body_length": len(body),
    }
    return features, _time(message)


class _Content:
    def __init__(self, encoding: str) -> None:
        self._encoding = encoding
        self.pages: list[str] = []
        self.attachments: list[str] = []

    def shown(self, part: Any) -> str:
        """Returns the text that a mail program shows. A plain alternative may be a stub."""
        if part.is_multipart():
            shown = [(child, text) for child in part.get_payload() if (text := self.shown(child))]
            if part.get_content_subtype() == "alternative":
                rich = [pair for pair in shown if pair[0].get_content_type() != "text/plain"]
                shown = rich[:1] or shown
            return "\n".join(text for _, text in shown)
        is_text = part.get_content_maintype() in ("text", "multipart")
        if not is_text or part.get_content_disposition() == "attachment":
            suffix = _EXTENSION.search(header(part.get_filename(), self._encoding).lower())
            self.attachments.append(suffix[1] if suffix else part.get_content_subtype())
            return ""
        content = part.get_payload(decode=True) or b""
        text = _text(content, part.get_content_charset(), self._encoding)
        if part.get_content_subtype() == "html" or _PAGE.match(text):
            self.pages.append(text)
            return visible_text(text)
        return "" if part.get_content_subtype() == "calendar" else text.strip()


def _text(content: bytes, charset: str | None, encoding: str) -> str:
    """Decodes text. Mail programs read a charset's name as browsers do, often as a wider one."""
    name = (charset or "").partition("*")[0]  # a header may add its language
    known = webencodings.lookup(name)
    codec = _CODECS.get(name) or (known.codec_info.name if known else encoding)
    return content.decode(codec, errors="replace")


def header(value: Any, encoding: str) -> str:
    """Returns the text of a header's value, or of a file's name, without its encoded words."""
    value = (value[:_MAX_HEADER_CHARACTERS] if isinstance(value, str) else value) or ""
    try:
        pieces = decode_header(value)
    except HeaderParseError:
        return str(value)
    return "".join(
        piece if isinstance(piece, str) else _text(piece, charset, encoding)
        for piece, charset in pieces
    )[:_MAX_HEADER_CHARACTERS]


def _share_of_capitals(text: str) -> float | None:
    text = text[:5000]
    capitals = sum(map(str.isupper, text))
    cased = capitals + sum(map(str.islower, text))
    return round(capitals / cased, 3) if cased else None


def _time(message: Message) -> str | None:
    """Returns when the message was received.

    The top Received header is the last server's, and the only one that a sender cannot forge.
    """
    for stamp in (str(message.get("Received", "")).rpartition(";")[2], message.get("Date", "")):
        with suppress(ValueError, OverflowError, IndexError):
            time = parsedate_to_datetime(str(stamp)[:200])
            if time.year in _YEARS:
                return (time if time.tzinfo else time.replace(tzinfo=UTC)).isoformat()
    return None
