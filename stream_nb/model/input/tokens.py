"""Cuts field values into tokens: 64-bit keys, each with the span of text that first spelled it.

What a text is cut into is part of the stored format. Another way of cutting needs a new edition.

A word is counted as it is written, so that marks tell words apart. One with optional marks has a
second token, its bare form, whose key is the twin of the key of the word written without them.
Where one twin has no counts, the other's are used. So plain text needs no more tokens.
"""

from collections.abc import Sequence

import numpy as np

from stream_nb.compiled import Array, kernel, part, unsigned
from stream_nb.model.input import characters
from stream_nb.model.input.characters import (
    BARE_SHIFT,
    DIGIT,
    INVISIBLE,
    LETTER,
    MARK,
    ROLE,
    SPACE,
    WORD_CHARACTER,
    folded_character,
)
from stream_nb.model.input.spacing import with_letters_joined
from stream_nb.model.layout import (
    BIN,
    FIELD_VALUE,
    HASH_START,
    RICH,
    STRING,
    TOKEN,
    WHOLE,
    WORDS,
    Routed,
    Row,
    combine,
    hash_more,
    hash_span,
)
from stream_nb.settings.model import FeatureSettings

# How to read a token's span.
WORD, PAIR, SHAPE, STEM, VALUE, PACKED, BINNED, BARE = range(8)
NOTE = 31  # no token, but a row in which a table notes something about whole texts
LENGTH = 32  # and above: the text has from 2 ** (form - LENGTH) units to twice that
MAX_SPELLING = 255
_MAX_WORD_SPELLING = 48
_LEAST_SEEN = 2048  # slots; so many that the tokens of a short text seldom collide
STEM_LETTERS = 5
TWIN = np.uint64(0x6A09E667F3BCC908)  # the bits in which the keys of twins differ
# The roles that continue a unit, as sets of bits.
_IN_ANY_UNIT = 1 << MARK | 1 << INVISIBLE
_IN_WORDS = _IN_ANY_UNIT | 1 << DIGIT | 1 << LETTER
BIN_SHIFT = np.uint64(49)  # leaves the sign, the exponent and three bits of the mantissa


def text_traits(options: FeatureSettings) -> dict[str, object]:
    return {"text": True, "cutting": WORDS if options.tokenizer == "words" else RICH}


def cut(routed: Routed, fields: Array, max_tokens: int, edition: int) -> tuple[Array, Array, int]:
    """Cuts `normalised` values into tokens, and notes in each value where its own are.

    Returns the text that their spans point into, the tokens, and how many texts were cut short.
    """
    (text, values, _), roles = routed, characters.ROLES[edition]
    if characters.joins_letters(edition):
        text = with_letters_joined(text, values, fields, roles)
    room = len(text) // 2 + len(values) + _most_tokens(len(text), max_tokens)
    while True:
        tokens = np.empty(room, TOKEN)
        count, cut_short = _cut(text, values, fields, roles, max_tokens, tokens)
        if count >= 0:
            return text, tokens[:count], cut_short
        room *= 3


def cut_texts(texts: Sequence[str], traits: Array, edition: int) -> tuple[Array, Array]:
    """Returns the tokens that one field cuts these texts into, and the text that each is from."""
    encoded, values = [text.encode() for text in texts], np.zeros(len(texts), FIELD_VALUE)
    values["end"] = np.cumsum([len(text) for text in encoded])
    values["start"][1:], values["kind"] = values["end"][:-1], STRING
    joined = np.frombuffer(b"".join(encoded), np.uint8)
    routed = normalised(Routed(joined, values, False), traits, edition)
    _, tokens, _ = cut(routed, traits, len(routed.text) * 3, edition)
    return tokens, np.arange(len(texts)).repeat(values["end_token"] - values["first_token"])


def normalised(routed: Routed, fields: Array, edition: int) -> Routed:
    """Appends the normal form of each text that needs more than the kernel's folding of ASCII."""
    if routed.normal:
        return routed
    joined, values = routed.text.tobytes(), routed.values
    (foreign,) = (~values["normal"]).nonzero()
    cuttings = fields["cutting"][values["field"][foreign]]
    foreign, are_rich = foreign[cuttings >= WORDS], (cuttings[cuttings >= WORDS] == RICH).tolist()
    spans = map(slice, values["start"][foreign].tolist(), values["end"][foreign].tolist())
    texts = [
        characters.normalised(joined[span].decode(errors="replace"), rich, edition)
        for span, rich in zip(spans, are_rich, strict=True)
    ]
    pieces = [joined, *map(str.encode, texts)]
    ends = np.fromiter(map(len, pieces), np.int64, len(pieces)).cumsum()
    values["start"][foreign], values["end"][foreign] = ends[:-1], ends[1:]
    characters.sort_characters("".join(texts))
    return Routed(np.frombuffer(b"".join(pieces), np.uint8), values, False)


@part
def _most_tokens(size: int, limit: int) -> int:
    """Bounds the room for a text's tokens. A byte gives at most three, and a word four."""
    return min(3 * size + 1, limit + 4)


@kernel
def _cut(
    text: Array, values: Array, fields: Array, roles: Array, limit: int, tokens: Array
) -> tuple[int, int]:
    """Returns the number of tokens (-1 if they need more room), and of texts cut short."""
    seen = np.empty(max(4 * _most_tokens(len(text), limit), _LEAST_SEEN), np.int32)
    for slot in range(len(seen)):
        seen[slot] = -1
    count = cut_short = 0
    for index in range(len(values)):
        value = values[index]
        field = fields[value.field]
        most = _most_tokens(value.end - value.start, limit)
        if count + most > len(tokens):
            return -1, 0
        value.first_token = count
        if field.cutting >= WORDS:
            count, whole = _cut_text(text, value, field, roles, limit, seen, tokens)
            cut_short += not whole
        elif field.cutting == WHOLE or (field.cutting == BIN and value.kind != STRING):
            form = VALUE if value.kind == STRING else PACKED
            key = hash_span(text, value.start, value.end)
            if field.cutting == BIN:
                form, key = BINNED, np.float64(value.number).view(np.uint64) >> BIN_SHIFT
            length = min(value.end - value.start, MAX_SPELLING)
            _fill(tokens[count], combine(field.key, key), value.start, length, form)
            count += 1
        value.end_token = count
    return count, cut_short


@part
def _cut_text(
    text: Array, value: Row, field: Row, roles: Array, limit: int, seen: Array, tokens: Array
) -> tuple[int, bool]:
    """Writes one text's tokens. Returns where they end, and whether the limit let all in."""
    rich = field.cutting == RICH
    position, end = np.int64(value.start), np.int64(value.end)
    first: Row = np.int64(value.first_token)
    count, last = first, first + limit
    previous, previous_start, units = HASH_START, 0, 0
    while position < end and count <= last:
        start, position, size, word, bare, shape, stem = _next_unit(
            text, position, end, roles, rich
        )
        if size < (1 if rich else 2):
            continue
        length = min(position - start, _MAX_WORD_SPELLING)
        _fill(tokens[unsigned(count)], word, start, length, WORD)
        count += 1
        if rich:
            if bare != word:
                _fill(tokens[unsigned(count)], bare, start, length, BARE)
                count += 1
            # Each is written and then kept or not, which costs less than a mispredicted branch.
            both = min(position - previous_start, _MAX_WORD_SPELLING)
            _fill(tokens[unsigned(count)], combine(previous, bare), previous_start, both, PAIR)
            count += units > 0
            key, form = (stem, STEM) if shape == bare else (shape, SHAPE)
            _fill(tokens[unsigned(count)], combine(key, np.uint64(form)), start, length, form)
            count += (shape != bare) | (size >= STEM_LETTERS)
        previous, previous_start, units = bare, start, units + 1
    kept = _merge_repeats(tokens, first, min(count, last), field, seen)
    if rich and units > 1 and count < last:
        doublings = 0
        while units >> (doublings + 1):
            doublings += 1
        # Its span is empty: the form alone spells it.
        form = LENGTH + doublings
        _fill(tokens[kept], combine(field.key, np.uint64(form)), 0, 0, form)
        kept += 1
    return kept, count <= last


@part
def _merge_repeats(tokens: Array, first: int, end: int, field: Row, seen: Array) -> int:
    """Keys one text's tokens by its field, and keeps the first of each. Returns where they end.

    `seen` is a hash table of token numbers. Those of earlier texts are lower, so count as free.
    """
    field_key, mask, kept = field.key, _LEAST_SEEN - 1, first
    while mask < 2 * (end - first):
        mask = 2 * mask + 1
    for number in range(first, end):
        token = tokens[unsigned(number)]
        key = combine(field_key, token.key) ^ (TWIN if token.form == BARE else np.uint64(0))
        slot = np.int64(key) & mask
        found = seen[unsigned(slot)]
        while found >= first and tokens[unsigned(found)].key != key:
            slot = (slot + 1) & mask
            found = seen[unsigned(slot)]
        if found >= first:
            tokens[found].count += field.repeats
        else:
            seen[unsigned(slot)] = kept
            _fill(tokens[unsigned(kept)], key, token.start, token.length, token.form)
            kept += 1
    return kept


@part
def _next_unit(
    text: Array, position: Row, end: Row, roles: Array, rich: bool
) -> tuple[Row, Row, int, np.uint64, np.uint64, np.uint64, np.uint64]:
    """Reads a word, a symbol or one character of a script without spaces.

    Returns its start, its end, its characters, and four hashes: of it as written, of its bare
    form, of that with the digits alike, and of that form's first letters.
    """
    point = base = width = role = size = 0
    while position < end:
        point, base, width, role = _character(text, position, end, roles, rich)
        if role > INVISIBLE:
            break
        position += width
    start, continuing = position, _IN_WORDS if role >= DIGIT else _IN_ANY_UNIT
    word = bare = shape = stem = HASH_START
    while position < end:
        if role != INVISIBLE:
            word = hash_more(word, point)
            if base:
                size += 1
                bare = hash_more(bare, base)
                shape = hash_more(shape, 0 if role == DIGIT else base)
                stem = bare if size <= STEM_LETTERS else stem
        position += width
        if position < end:
            point, base, width, role = _character(text, position, end, roles, rich)
            if not continuing >> role & 1:
                break
    return start, min(position, end), size, word, bare, shape, stem


@part
def _character(text: Array, position: Row, end: Row, roles: Array, rich: bool) -> tuple[Row, ...]:
    """Returns a character's folded code point, its bare one, its bytes and its role."""
    point, width = folded_character(text, position, end)
    traits = np.int64(roles[unsigned(point)])
    if rich:
        return point, traits >> BARE_SHIFT, width, traits & ROLE
    return point, point, width, LETTER if traits & WORD_CHARACTER else SPACE


@part
def in_normal_form(text: Array, value: Row, normal: Array) -> bool:
    """Returns whether the value is ASCII, or else has only characters that `normal` marks."""
    position, end = np.int64(value.end if value.normal else value.start), value.end
    while position < end:
        point, width = folded_character(text, position, end)
        if not normal[point]:
            return False
        position += width
    return True


@part
def _fill(token: Row, key: np.uint64, start: int, length: int, form: int) -> None:
    token.key, token.pseudo, token.count, token.row = key, 0.0, 1, -1
    token.start, token.length, token.form = start, length, form
