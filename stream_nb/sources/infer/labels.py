"""Warns of class names that are probably slips of the pen, or no classes at all."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator

from stream_nb.errors import listed, quoted

# How R, SQL, pandas and spreadsheets write "no value".
_NULL_WORDS = frozenset({"na", "n/a", "#n/a", "nan", "<na>", "null", "\\n", "?"})
# These often mean the same, but also make good names for a class.
_DOUBTFUL_WORDS = frozenset({"None", "nil", "undefined", "-"})
# What programs call a row that nobody has classed yet, as `_skeleton` spells it.
_NOT_YET = re.compile(
    r"(un|non?|not|notyet|tobe|needs?|without|missing)(categor|class|label|tag|assign|review|sort)"
    r"(y|i[sz]ed|ified|l?ed|ged)?(expenses?|income|assets?)?|un(known|set|specified|decided)|notset"
    r"|tb[acd]|todo|pending|blank|empty|(ohne|keine|sans|sin|sem|senza|zonder|geen|bez|utan)[ck]at[eé]g.*"
    r"|(un|nicht)(kategorisiert|zugeordnet)|non(classé|catégorisé)e?s?|sinclasificar|безкатегории"
    r"|未分[類类]|미분류"
)
_TRUTHS = dict.fromkeys(("true", "yes", "+1", "wahr", "vrai", "verdadero", "vero", "waar"), "1")
_TRUTHS |= dict.fromkeys(("false", "no", "falsch", "faux", "falso", "onwaar"), "0")
_MARKS_AROUND = re.compile(r"""^["'“”‘’]+|["'“”‘’.,;:!]+$""")


def label_warnings(class_names: Collection[str]) -> Iterator[str]:
    names = sorted(class_names)
    spellings = defaultdict(list)
    for name in names:
        spellings[_TRUTHS.get(bare := _skeleton(name), bare)].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            plain = len({"".join(name.split()).casefold() for name in alike}) == 1
            how = "case or spaces" if plain else "punctuation or the form of their letters"
            if len(set(map(_skeleton, alike))) > 1:
                how = "how they spell true or false"
            yield (
                f"the labels {listed(alike)} differ only in {how}, "
                "and are separate classes; join them in [events.rename_labels]"
            )
    doubtful = [
        name
        for name in names
        if name in _DOUBTFUL_WORDS or _NOT_YET.fullmatch(_skeleton(name).strip("()[]<>"))
    ]
    for name in (*null_words(names), *doubtful):
        yield (
            f"the label {quoted(name)} is learned as a class; if it means that there is no label, "
            'rename it to "" in [events.rename_labels]'
        )
    if len(names) == 1:
        yield (
            f"every label is {quoted(names[0])}, so there is only one class and the figures mean "
            "nothing; if the other class is written as no label, as Protobuf's JSON leaves out "
            "false, have the producer write it"
        )


def null_words(class_names: Collection[str]) -> list[str]:
    """Returns the class names that mean that there is no label.

    Among codes such as EU and SA, NA is North America.
    """
    found = [name for name in class_names if name.casefold() in _NULL_WORDS]
    others = set(class_names) - set(found)
    are_codes = len(others) > 1 and all(len(name) <= 5 and name.isupper() for name in others)
    return [name for name in found if not (name == "NA" and are_codes)]


def _skeleton(name: str) -> str:
    """
    >>> {_skeleton(name) for name in ("not spam", "Not_Spam.", "not-spam")}
    {'notspam'}
    """
    folded = unicodedata.normalize("NFKC", name).casefold()
    shown = "".join(char for char in folded if unicodedata.category(char) != "Cf").strip()
    joined = re.sub(r"\s|(?<=[^\W\d])[-_](?=[^\W\d])", "", _MARKS_AROUND.sub("", shown))
    return re.sub(r"^(-?\d+)\.0+$", r"\1", joined) or name
