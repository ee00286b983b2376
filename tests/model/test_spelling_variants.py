"""A known word stays known in capitals, with or without its marks, and spelled out."""

import math
import random
import time
import unicodedata

import pytest

from stream_nb.model.input import characters
from stream_nb.model.input.features import pack
from stream_nb.model.input.spellings import spelling
from stream_nb.model.inspect.explanation import explain
from stream_nb.model.model import Model
from stream_nb.review.places import Finder
from stream_nb.settings.loading import validate_settings
from tests.model.counts import counts
from tests.model.teaching import answers, labelled, reloaded, teach

# Two classes' words, and the same words written in another way.
VARIANTS = {
    "turkish": ("ılık kış çiğ dil", "ILIK KIŞ ÇİĞ DİL"),
    "azeri": ("qız şəhər iş çörək", "QIZ seher İŞ corek"),
    "portuguese": ("maçã limão fé irmã", "maca limao fe irma"),
    "polish": ("łódź żółw mąka sól", "lodz zolw maka sol"),
    "vietnamese": ("phở đường việt bún", "pho duong viet bun"),
    "french": ("cœur été noël où", "COEUR ETE noel ou"),
    "german": ("fuß maß grün öl", "FUSS MASS grun ol"),
    "greek": ("οδός φως ταΐζω νερό", "ΟΔΟΣ ΦΩΣ ΤΑΙΖΩ νερο"),
    "russian": ("ёж мёд лёд мука\u0301", "еж мед ЛЕД мука"),
    "arabic": ("أرض كتب إبل قمر", "ارض كَتَبَ ابل قـــمر"),
    "persian": ("کیف یخ کار چای", "كيف يخ كار چاي"),
    "hebrew": ("שלום ספר ים לחם", "שָׁלוֹם סֵפֶר יָם לֶחֶם"),
}


def learned(events, edition=characters.EDITION):
    model = Model(validate_settings({}), edition)
    teach(model, events)
    return model


def taught(words):
    """Returns a model in which each word is the only clue to a class of its own."""
    fillers, choose = ["10", "ok", "zz", "!", "hm"], random.Random(0).choice
    events = [labelled(word, text=f"{choose(fillers)} {word}") for word in words * 40]
    return reloaded(learned(events))


def loss(model, text, label):
    return -math.log(answers(model, [{"features": {"text": text}}])[0, label])


def tokens(text, edition=characters.EDITION):
    return counts(learned([labelled("a", text=text)], edition))


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("language", VARIANTS)
def test_a_word_is_known_in_another_spelling(language, backwards):
    known, typed = (words.split() for words in VARIANTS[language][:: -1 if backwards else 1])
    model = taught(known)
    for label, text in zip(known, typed, strict=True):
        assert loss(model, text, label) < 0.15, text


@pytest.mark.parametrize(
    "words", ["ma má mà mạ", "ano año", "sınır sinir", "schon schön", "все всё", "عَلَم عِلْم علم"]
)
def test_words_that_differ_only_by_marks_are_told_apart(words):
    model = taught(words.split())
    for word in words.split():
        assert loss(model, word, word) < 0.15, word


@pytest.mark.parametrize(
    ("odd", "plain"),
    [
        *((f"get {gap.join('gold')} now", "get gold now") for gap in [*" .-_*/·💰", " - ", ". "]),
        ("W I N  B I G", "win big"),
        ("a g.i-f_t c.a.r.d!", "a gift card!"),
        ("w i n e-mail", "win e-mail"),
        ("п р и з, g r á t i s", "приз, grátis"),
        ("KIRMIZI BİBER", "kırmızı biber"),
        (unicodedata.normalize("NFD", "Việt"), "việt"),
    ],
)
def test_these_are_the_same_text(odd, plain):
    assert tokens(odd) == tokens(plain)
    assert tokens(odd, 2) != tokens(plain, 2) or "Vie" in odd


@pytest.mark.parametrize(
    "text",
    [
        "काम कम की है तो",
        "ไม่ ไม้ ป่า",
        "かき がぎ パン バン",
        "무료 대출",
        "мой новый",
        "It's a B, or 1 2 3 e.g. £5",
        " ".join("acgt" * 10),
    ],
)
def test_other_text_is_cut_as_before(text):
    assert tokens(text) == tokens(text, 2)


def test_batches_change_no_count():
    texts = [text for pair in VARIANTS.values() for text in pair] + ["x y z", "ok", "é.t.é"]
    events = [labelled("ab"[number % 2], text=text) for number, text in enumerate(texts)]
    singly = learned(events[:1])
    for event in events[1:]:
        teach(singly, [event])
    assert counts(singly) == counts(learned(events))


@pytest.mark.parametrize("unit", ["a ", "a.b ", "a . . ", "\u0301\u0316", "a'", "é", "a b c  "])
def test_time_is_bounded(unit):
    tokens("é")
    began = time.process_time()
    tokens("a" + unit * 100_000)
    assert time.process_time() - began < 2


def test_a_table_is_spelled_alike_when_it_is_reloaded():
    model = learned([labelled("a", text="Crème b.r.û.l.é.e")])
    for table in (model.keyed["vocabulary"], reloaded(model).keyed["vocabulary"]):
        assert {table.spelling(row) for row in range(len(table))} == {
            *("crème", "creme (any marks)", "creme…", "creme brulee"),
            *("brûlée", "brulee (any marks)", "brule…", spelling(33, b"")),
        }


@pytest.mark.parametrize("written", ["ÇİĞ", "Fuß", "g.o.l.d", "G O L D", "كَتَبَ", "قـــمر", "ΟΔΟΣ"])
def test_an_explained_word_is_found_where_it_was_written(written):
    model, text = taught(["çiğ", "fuss", "gold", "كتب", "قمر", "οδός"]), f"so, {written} then"
    scores = model.score([pack({"text": text})], [model.clock.now], explain=True)
    [part] = explain(model, scores, 0, int(scores.probabilities[0].argmax()), 5)["for"]
    assert [text[start:end] for start, end in Finder(text).places(part["token"])] == [written]
