"""What mail programs note on a message: that it is deleted, or which labels it has in Gmail."""

import csv
import re
from collections.abc import Collection
from email.message import Message

from stream_nb.sources.readers.mail.message import header

# In a Maildir file's name. Windows allows no colon there.
_TRASHED = re.compile(r"[:!;]2,[A-Z]*T[A-Za-z]*$")
# Thunderbird keeps a moved or deleted message until its folder is compacted, and sets these bits.
_DELETED_BITS = {"X-Mozilla-Status": 0x8, "X-Mozilla-Status2": 0x200000}
_STATES = re.compile(r"Opened|Unread|Important|Starred|Category .*|IMAP_.*|")
_GMAIL_FOLDERS = ("Inbox", "Sent", "Drafts", "Chat", "Archived", "Trash")


def is_deleted(message: Message, file_name: str) -> bool:
    for name, bit in _DELETED_BITS.items():
        flags = re.fullmatch(r"[0-9a-fA-F]{4,8}", str(message.get(name, "")).strip())
        if flags and int(flags[0], 16) & bit:
            return True
    status = re.fullmatch(r"[AFT]*D[AFT]*", str(message.get("X-Status", "")).strip())
    return bool(status or _TRASHED.search(file_name))


def gmail_labels(message: Message) -> list[str]:
    line = " ".join(header(message["X-Gmail-Labels"], "utf-8").split())
    return [label.strip() for label in next(csv.reader([line], skipinitialspace=True), [])]


def gmail_class(labels: list[str], preferred: Collection[str]) -> str:
    """Chooses Spam, a preferred label, the user's own, or else Gmail's folder."""
    ranked = [
        *(label for label in labels if label == "Spam"),
        *(label for label in labels if label in preferred),
        *(label for label in labels if not (label in _GMAIL_FOLDERS or _STATES.fullmatch(label))),
        *(folder for folder in _GMAIL_FOLDERS if folder in labels),
    ]
    return ranked[0] if ranked else "Archived"
