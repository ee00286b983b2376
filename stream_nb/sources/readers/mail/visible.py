"""The text that a reader of an HTML message sees. Spam hides harmless words to fool filters."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import tinycss2
from lxml import etree

# The rest of a page is not read. The parser searches all open tags for each stray end tag.
MAX_PAGE_CHARACTERS = 1_000_000
MAX_TAGS = 20_000
MAX_STYLE_CHARACTERS = 100_000  # of the distinct styles that may hide text

_NEVER_SHOWN = frozenset({"script", "style", "template", "title"})
# These may stand inside a word, as in V<b>ia</b>gra. Any other tag ends one.
_INLINE = frozenset(
    {"a", "abbr", "b", "big", "code", "em", "font", "i", "mark", "s", "small", "span", "strike"}
    | {"strong", "sub", "sup", "tt", "u", "wbr"}
)
_MAY_HIDE = re.compile(r"display|visibility|opacity|font|overflow|transparent|\\", re.IGNORECASE)
_SIMPLE_SELECTOR = re.compile(r"\w*[.#][\w-]+")
_RELATIVE_UNITS = ("em", "ex", "ch", "%")

Style = Mapping[str, Any]  # each property's first token


class _Look(NamedTuple):
    """Holds the styles that may hide an element.

    An element's children can undo all of these but the first.
    """

    removed: bool = False
    invisible: bool = False
    tiny: bool = False
    transparent: bool = False


def visible_text(page: str) -> str:
    parser = etree.HTMLParser(target=_Reader(), huge_tree=True, encoding="utf-8")
    start = "<".join(page[:MAX_PAGE_CHARACTERS].split("<")[: MAX_TAGS + 1])
    text: str = etree.fromstring(start.encode() or b" ", parser)
    return text


class _Reader:
    """Collects the visible text.

    lxml tells it of each tag, and closes those that the page leaves open.
    """

    def __init__(self) -> None:
        self._looks = [_Look()]
        self._pieces: list[str] = []
        self._sheet: list[str] | None = None  # inside <style>
        self._rules: dict[str, Style] = {}  # by selector
        self._styles: set[str] = set()
        self._room = MAX_STYLE_CHARACTERS

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        look, style = self._looks[-1], dict[str, Any]()
        if self._rules:
            names = [f".{name}" for name in attributes.get("class", "").split()]
            for name in (*names, f"#{attributes.get('id')}"):
                style |= {**self._rules.get(name, {}), **self._rules.get(tag + name, {})}
        inline = attributes.get("style", "")
        if (look.transparent or _MAY_HIDE.search(inline)) and self._has_room_for(inline):
            style |= _declared(inline)
        if tag in _NEVER_SHOWN or "hidden" in attributes:
            look = look._replace(removed=True)
        self._looks.append(_styled(look, style) if style else look)
        self._sheet = [] if tag == "style" else None
        self._end_word(tag)

    def end(self, tag: str) -> None:
        if self._sheet and _MAY_HIDE.search(sheet := "".join(self._sheet)):
            is_new = sheet not in self._styles
            if self._has_room_for(sheet) and is_new:
                self._read_rules(sheet)
        self._sheet = None
        self._end_word(tag)
        if len(self._looks) > 1:
            self._looks.pop()

    def data(self, text: str) -> None:
        if self._sheet is not None:
            self._sheet.append(text)
        elif not any(self._looks[-1]):
            self._pieces.append(text)

    def close(self) -> str:
        return " ".join("".join(self._pieces).split())

    def _has_room_for(self, css: str) -> bool:
        if css not in self._styles and len(css) <= self._room:
            self._styles.add(css)
            self._room -= len(css)
        return css in self._styles

    def _end_word(self, tag: str) -> None:
        if tag not in _INLINE and not self._looks[-1].removed:
            self._pieces.append(" ")

    def _read_rules(self, sheet: str) -> None:
        """Reads the rules for a class or an id, except those that depend on the screen."""
        for rule in tinycss2.parse_stylesheet(sheet):
            if rule.type == "qualified-rule":
                style = _properties(rule.content)
                for selector in map(str.strip, tinycss2.serialize(rule.prelude).split(",")):
                    if _SIMPLE_SELECTOR.fullmatch(selector):
                        self._rules[selector] = {**self._rules.get(selector, {}), **style}


@lru_cache(256)
def _declared(inline: str) -> Style:
    return _properties(inline)


def _properties(css: Any) -> Style:
    style = {}
    for declaration in tinycss2.parse_blocks_contents(css, True, True):
        if declaration.type == "declaration":
            name = declaration.lower_name
            tokens = [
                token for token in declaration.value if token.type not in ("whitespace", "comment")
            ]
            if name == "font":  # the size is the first length in it; a bare 400 is a weight
                name = "font-size"
                tokens = [token for token in tokens if token.type == "dimension" or _is_zero(token)]
            if tokens:
                style[name] = tokens[0]
    return style


def _styled(look: _Look, style: Style) -> _Look:
    def word(name: str) -> str | None:
        return getattr(style.get(name), "lower_value", None)

    collapsed = any(
        _is_zero(style.get(side)) for side in ("height", "max-height", "width", "max-width")
    )
    removed = word("display") == "none" or _is_zero(style.get("opacity"))
    return _Look(
        look.removed or removed or (collapsed and word("overflow") == "hidden"),
        word("visibility") in ("hidden", "collapse") if "visibility" in style else look.invisible,
        _is_tiny(style["font-size"], look.tiny) if "font-size" in style else look.tiny,
        word("color") == "transparent" if "color" in style else look.transparent,
    )


def _is_zero(token: Any) -> bool:
    return getattr(token, "value", None) == 0


def _is_tiny(size: Any, inherited: bool) -> bool:
    """Tells whether a font is too small to read.

    Layouts often set a size of 0 around columns, and a real one inside them.
    """
    unit = "%" if size.type == "percentage" else getattr(size, "lower_unit", None)
    if unit in ("px", "pt"):
        return bool(size.value <= 1)
    return _is_zero(size) or (inherited and unit in _RELATIVE_UNITS)
