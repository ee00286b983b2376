"""The page in a real browser, against the command itself: over a log, and on Apache Kafka."""

import json
import re
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.review.serving import EVENTS, KNOWN, TRUTH, read_log, write_log
from tests.support.cli import stream_nb
from tests.support.kafka import free_ports
from tests.worker.launcher import ForkedWorker, ForkingGroup

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser(lacking):
    if not (path := shutil.which("chromium")):
        lacking("the page's tests need chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


class Server:
    def __init__(self, folder, *arguments):
        (self.port,), self._folder = free_ports(1), folder
        self._arguments = ["review", *map(str, arguments), "--set", f"review.port={self.port}"]
        self.address = f"http://127.0.0.1:{self.port}/"
        self.start()

    def start(self):
        (log := self._folder / "review.log").unlink(missing_ok=True)
        self.process = ForkedWorker(self._arguments, log, None)
        self.process.wait_for(lambda: self.address in self.process.log)


@pytest.fixture
def serve(tmp_path):
    def start(*arguments):
        server = Server(tmp_path, *arguments)
        stack.callback(lambda: server.process.kill())
        return server

    with ExitStack() as stack:
        yield start


@pytest.fixture
def over(serve, tmp_path):
    def start(events, *settings):
        log = write_log(tmp_path / "log.jsonl", events)
        flags = (f"--set={setting}" for setting in settings)
        return serve(log, "--labels", tmp_path / "labels.jsonl", *flags)

    return start


@pytest.fixture
def visit(browser):
    """Opens a page, which must raise no error and load nothing from elsewhere."""

    def open_page(server, **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda fault: faults.append(fault))
        page.on("request", lambda own: own.url.startswith(server.address) or faults.append(own.url))
        page.goto(server.address)
        return page

    faults = []
    with ExitStack() as stack:
        yield open_page
    assert faults == []


def shown_id(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    expect(page.locator("#event")).to_be_visible()
    return page.locator("#about bdi").first.inner_text()


def press(page, key):
    """Presses the key on an event, and returns that event's id."""
    before = shown_id(page)
    page.keyboard.press(key)
    expect(page.locator("#about bdi").first).not_to_have_text(before)
    return before


def type_class(page, letters):
    shown_id(page)
    page.keyboard.press("/")
    page.keyboard.type(letters)
    return press(page, "Enter")


def reply(page, question, words):
    page.get_by_label(question).fill(words)
    page.keyboard.press("Enter")


def progress(page, name):
    return page.locator(f"#progress dt:text-is('{name}') + dd")


def test_a_typed_class_is_not_taken_for_its_opposite(over, visit):
    page = visit(over(EVENTS[:5]))
    type_class(page, "not_spam")
    type_class(page, "spam")
    expect(page.locator("#status")).to_have_text("Saved: spam")


def test_a_newcomer_labels_a_log_by_keyboard_alone(over, visit, tmp_path):
    server = over(EVENTS[:50])
    page = visit(server)
    expect(page.locator("#search")).to_have_attribute("placeholder", re.compile("first class"))
    first, second = type_class(page, "billing"), type_class(page, "Späm")
    third = type_class(page, "spa")
    expect(page.locator("#status")).to_have_text("Saved: Späm")
    guess, fourth = page.locator("#guesses bdi").nth(1).inner_text(), press(page, "2")
    skipped = press(page, "s")
    press(page, "u")
    assert shown_id(page) == fourth
    page.keyboard.press("r")
    page.keyboard.press("ArrowDown")
    press(page, "Enter")
    expect(page.locator("#about")).to_contain_text(f"{second} · Labelled Späm")
    type_class(page, "bil")
    assert shown_id(page) == fourth != skipped
    expect(progress(page, "Waiting")).to_have_text("47")
    page.keyboard.press("o")
    expect(page.locator("#reviewers td").first).to_have_text("3")
    server.process.stop()
    answers = [(own["id"], own.get("label")) for own in read_log(tmp_path / "labels.jsonl")]
    assert answers == [
        *((first, "billing"), (second, "Späm"), (third, "Späm")),
        *((fourth, guess), (fourth, None), (second, "billing")),
    ]
    assert f"stream-nb run --model {tmp_path / 'labels.model.snb'}" in server.process.log
    described = stream_nb("model", "inspect", tmp_path / "labels.model.snb", "--json").stdout
    assert "Späm" in json.dumps(json.loads(described), ensure_ascii=False)


def test_odd_texts_and_256_classes_fit_a_phone_and_stay_text(over, visit):
    markup = "<img src=x onerror=document.title='run'></div><script>document.title='run'</script>"
    names = [markup, "x" * 250, "فاتورة", *(f"class {n}" for n in range(253))]
    known = [{"text": f"{markup} word{n}", "label": name} for n, name in enumerate(names)]
    texts = {
        "markup": markup,
        "mail": "a long mail\n" * 20_000 + "y" * 999,
        "rtl": "אין לי גישה לחשבון.",
    }
    asked = [{"id": key, "text": text, markup: markup[:20]} for key, text in texts.items()]
    page = visit(over(known + asked), viewport={"width": 360, "height": 640})
    for _ in texts:
        key, text = shown_id(page), page.locator("#texts div").first
        assert texts[key].startswith(text.text_content())
        assert text.evaluate("own => own.matches(':dir(rtl)')") == (key == "rtl")
        expect(page.locator("#skip")).to_be_in_viewport()
        expect(text).to_be_in_viewport()
        page.keyboard.press("/")
        expect(page.get_by_role("option")).to_have_count(256)
        widths = "[...document.querySelectorAll('html, main, .panel, #matches')]"
        assert page.evaluate(widths + ".filter(own => own.scrollWidth > own.clientWidth)") == []
        page.keyboard.type("<img")
        page.keyboard.press("Enter")
        expect(page.locator("#about")).not_to_contain_text(key)
    expect(page.locator("#notice")).to_contain_text("Every event has a label")
    assert (page.title(), page.locator("img").count()) == ("Review · stream-nb", 0)


def test_an_answer_is_not_shown_as_saved_while_the_server_is_down(over, visit, tmp_path):
    server = over(KNOWN[:50] + EVENTS[50:70], "review.token=s3cret")
    page = visit(server)
    reply(page, "Token", "guess")
    expect(page.locator("#why")).to_have_text("That token was refused.")
    reply(page, "Token", "s3cret")
    first, second = press(page, "1"), shown_id(page)
    server.process.kill()
    page.keyboard.press("1")
    expect(page.locator("#status")).to_have_text("Not saved.")
    expect(page.locator("#trouble")).to_contain_text("Is stream-nb review running? Then")
    server.start()
    assert press(page, "1") == second
    expect(page.locator("#trouble")).to_be_hidden()
    assert [own["id"] for own in read_log(tmp_path / "labels.jsonl")] == [first, second]


def test_undo_restores_a_label_that_is_no_longer_recent(over, visit, tmp_path):
    given = [KNOWN[0] | {"label": "odd"}, *KNOWN[1:40]]
    page = visit(over([own | {"label_source": "ann"} for own in given] + EVENTS[40:45]))
    shown_id(page)
    page.click("#rename")
    expect(page.locator("nav")).to_have_attribute("inert", "")
    reply(page, "Your name", "ann")
    shown_id(page)
    page.keyboard.press("o")
    page.locator("#doubts b", has_text="odd").click()
    shown_id(page)
    page.keyboard.press("1")
    expect(page.locator("#overview")).to_be_visible()
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")
    page.keyboard.press("o")
    press(page, "u")
    assert read_log(tmp_path / "labels.jsonl")[-1].get("label") == "odd"


def test_a_double_click_or_a_stray_word_changes_no_other_event(over, visit, tmp_path):
    page = visit(over(KNOWN[:20] + EVENTS[20:30]))
    first = shown_id(page)
    page.locator("#guesses button").first.click()
    expect(page.locator("#about bdi").first).not_to_have_text(first)
    second = shown_id(page)
    page.locator("#guesses button").first.dispatch_event("click", {"detail": 2})
    assert shown_id(page) == second
    page.keyboard.type("refunds 1")
    expect(page.locator("#status")).to_have_text("Press / to type a class.")
    assert type_class(page, "refund") == second
    assert [own["id"] for own in read_log(tmp_path / "labels.jsonl")] == [first, second]


def test_two_reviewers_work_through_a_live_queue_despite_a_kill(
    kafka_settings, serve, visit, tmp_path
):
    decision = "decision.rule=threshold", "decision.thresholds={'*'=1}", "decision.otherwise=review"
    with ForkingGroup(kafka_settings, tmp_path, 2) as group:
        options = group.options(*decision, "audit.share=0.2")
        server = serve(*options)
        pages = [visit(server), visit(server)]
        for page, name in zip(pages, ("first", "second"), strict=True):
            reply(page, "Your name", name)
        expect(pages[0].locator("#trouble")).to_contain_text("has no model yet")
        group.send(*KNOWN[:20], *EVENTS[20:40])
        worker, done = group.start(*decision, "audit.share=0.2"), {}

        def both_answer():
            for page, name in zip(pages, ("first", "second"), strict=True):
                key = shown_id(page)
                is_audit = "Audit" in page.locator("#about").inner_text()
                assert ("%" in page.locator("#guesses").inner_text()) != is_audit
                assert key not in done
                done[type_class(page, TRUTH[key])] = name

        for page in pages:
            expect(progress(page, "Waiting")).to_have_text("20")
        for _ in range(3):
            both_answer()
        worker.stop()
        both_answer()
        server.process.kill()
        server.start()
        both_answer()
        worker = group.start(*decision, "audit.share=0.2")
        expect(progress(pages[0], "Labels in the model")).to_have_text("30")
        key, name = next(iter(done.items()))
        account = json.loads(stream_nb("explain", key, "--json", *options).stdout)
        assert [(own["source"], own["label"]) for own in account["labels"]] == [(name, TRUTH[key])]
        assert account["features"] == EVENTS[int(key[1:])]["features"]

        erased = shown_id(pages[0])
        stream_nb("labels", "erase", "--id", erased, *options)
        expect(pages[0].locator("#about bdi").first).not_to_have_text(erased)
        pages[0].on("dialog", lambda dialog: dialog.accept())
        pages[0].keyboard.press("o")
        pages[0].get_by_label("Undo all of second").click()
        expect(pages[0].locator("#undone")).to_have_text("Took back 5 labels of second.")
        expect(progress(pages[1], "Waiting")).to_have_text("14")
        assert group.model().learned == 25
