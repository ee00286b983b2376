"""The default tokenizer's second edition, beside the first."""

import zlib

import pytest

from stream_nb import modelfile
from stream_nb.model.input.lookalikes import undisguised
from stream_nb.model.model import Model
from stream_nb.model.store import saved
from stream_nb.settings.loading import validate_settings
from tests.model.counts import counts
from tests.model.teaching import answers, labelled, reloaded, teach
from tests.support.data import ROOT

MAIL = [
    labelled("spam", text="cheap pharmacy offer"),
    labelled("spam", text="무료대출당첨을축하합니다"),
    labelled("ham", text="see you at lunch"),
    labelled("ham", text="내일 회의는 세시에 시작해요"),
] * 3


def learned(events, edition, **sections):
    model = Model(validate_settings(sections), edition)
    teach(model, events)
    return model


def spam(model, text):
    return answers(model, [{"features": {"text": text}}])[0, "spam"]


def test_korean_without_spaces_is_read_by_new_models_only():
    assert spam(reloaded(learned(MAIL, 2)), "지금무료대출받으세요") > 0.8
    assert spam(reloaded(learned(MAIL, 1)), "지금무료대출받으세요") == pytest.approx(0.5)


@pytest.mark.parametrize(
    "disguised",
    [
        "сhеар рhаrmасу оffеr",
        "СНЕАP PHАRМАCY ОFFЕR",
        "cheαp phαrmαcy οffer",
        "ᴄʜᴇᴀᴘ ᴘʜᴀʀᴍᴀᴄʏ ᴏғғᴇʀ",
    ],
)
def test_look_alike_letters_score_as_the_plain_text(disguised):
    model = learned(MAIL, 2)
    assert spam(model, disguised) == spam(model, "cheap pharmacy offer") > 0.8
    assert spam(learned(MAIL, 1), disguised) == pytest.approx(0.5)


def test_a_word_wholly_of_look_alikes_is_read_by_its_company():
    assert undisguised("еаѕу cаsh") == "easy cash"
    assert undisguised("сор и роса, cаsh") == "сор и роса, cash"


@pytest.mark.parametrize(
    "text",
    [
        "Сорок сорок на горе, а роса на траве",
        "а ты купил iPhone? Он с USB-кабелем",
        "το καλό νέο: ο Νίκος",
        "Işık ılık, Łódź, smørrebrød, Straße",
        "5 μg of β-carotene",
        "the IPA for bit is /bɪt/",
        "ガギグ 中文 สวัสดี 💰 Ｆree",
        "Win £1,000 NOW!!",
    ],
)
def test_other_text_is_cut_as_before(text):
    events = [labelled("a", text=text)]
    assert counts(learned(events, 2)) == counts(learned(events, 1))


def test_the_words_tokenizer_has_one_edition():
    events = [*MAIL, labelled("spam", text="cаsh f r e e FAİZ café هــدية")]
    old, new = (learned(events, it, features={"text": {"tokenizer": "words"}}) for it in (1, 3))
    assert counts(old) == counts(new)


def test_a_released_file_keeps_the_first_edition():
    assert reloaded(modelfile.load(ROOT / "tests/fixtures/v1/model.snb")).edition == 1


@pytest.mark.parametrize(("first", "second"), [(1, 2), (2, 1), (2, 3), (3, 1)])
def test_editions_merge(first, second):
    latin = [it for it in MAIL if it["features"]["text"].isascii()]
    merged = learned(latin, first)
    saved.merge(merged, saved.export(learned(latin, second)))
    assert merged.edition == first
    assert counts(merged) == counts(learned(latin * 2, first))


def test_a_korean_word_can_still_have_a_prior():
    plain, listed = (
        learned(MAIL, 2, features={"text": options})
        for options in ({"alpha": 1}, {"alpha": 1, "prior": {"축하합니다": 50}})
    )
    assert spam(listed, "축하") < spam(plain, "축하")


def test_the_librarys_look_alikes_are_those_that_stored_models_were_counted_with():
    """If a new version of the library changes them, the tokenizer needs a new edition."""
    read = "".join(undisguised(f"x{chr(point)}") for point in range(0x80, 0xA800))
    assert zlib.crc32(read.encode()) == 2409901991
