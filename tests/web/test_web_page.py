"""The page in headless Chromium, against a real server."""

import io
import re

import pytest
from footage import scene
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from served import CHROMIUM, Server, filmed_copy
from stock import fresh_copy, kind

from klnp_spark import Archive

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")
NAME = "<b>=1+1"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Serves an archive and opens the page. No script may fail, nor leave the server."""
    servers, faults = [], []
    context = browser.new_context(viewport={"width": 1366, "height": 700})
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda r: servers[0].url in r.url or faults.append(r.url))

    def open_page(folder, place=""):
        if not servers:
            servers.append(Server(folder))
        page = context.new_page()
        page.goto(servers[0].url + place)
        return servers[0], page

    yield open_page
    context.close()
    servers[0].kill()
    assert not faults


def settled(page):
    """The ids on show, once nothing is being saved or loaded."""
    expect(page.locator(".card").first).to_be_visible()
    expect(page.locator(".saving, #grid.busy")).to_have_count(0)
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.id)")


def card(page, id_):
    return page.locator(f'.card[data-id="{id_}"]')


def test_rounds_by_keyboard_and_mouse_with_undo_and_a_restart(visit, spark, tmp_path):
    server, page = visit(fresh_copy(spark, tmp_path))
    page.get_by_label("A new concept").fill(NAME)
    page.keyboard.press("Enter")
    first = settled(page)
    expect(page.locator("#concept")).to_have_text(NAME)
    assert len(first) == 20
    assert page.locator("#desk").evaluate("desk => desk.scrollHeight <= desk.clientHeight")

    for id_ in first:
        page.keyboard.press({"3": "y", "1": "s"}.get(kind(id_), "n"))
    given = {id_: kind(id_) == "3" for id_ in first if kind(id_) != "1"}
    page.keyboard.press("Enter")
    second = settled(page)
    assert server.stored(NAME) == given
    assert not set(first) & set(second)
    assert sum(kind(id_) == "3" for id_ in second) > 12
    estimate = int(page.inner_text("#precision")[:-1])

    for id_ in second[:4]:
        card(page, id_).locator(".face").click()
    page.get_by_role("button", name="The rest are no").click()
    settled(page)
    given |= {id_: id_ in second[:4] for id_ in second}
    assert server.stored(NAME) == given
    expect(page.locator("#yes")).to_have_text(str(sum(given.values())))
    expect(page.locator("#rounds div")).to_have_count(2)
    assert int(page.inner_text("#precision")[:-1]) < estimate  # after so many a no

    page.keyboard.press("u")
    assert settled(page) == second
    page.keyboard.press("Control+z")
    settled(page)
    given = {id_: label for id_, label in given.items() if id_ not in second[3:]}
    assert server.stored(NAME) == given

    page.keyboard.press("y")
    settled(page)
    server.kill()
    given[second[3]] = True
    card(page, second[0]).get_by_role("button", name="Skip").click()
    expect(page.get_by_role("alert")).to_contain_text("Not saved")
    expect(card(page, second[0])).to_have_attribute("data-state", "yes")
    server.start()
    page.goto(server.url)
    page.get_by_role("link", name=NAME).click()
    assert not set(settled(page)) & set(given)
    expect(page.locator("#yes")).to_have_text(str(sum(given.values())))

    page.get_by_role("link", name="Review").click()
    expect(page.locator(".card")).to_have_count(len(given))
    assert settled(page)[0] == second[3]
    page.keyboard.press("n")
    settled(page)
    assert server.stored(NAME) == given | {second[3]: False}


@pytest.mark.slow
def test_two_tabs_and_a_propagation_lose_nothing(visit, spark, tmp_path):
    folder = fresh_copy(spark, tmp_path)
    server, one = visit(folder, "#concept=a,b")
    _, two = visit(folder, "#concept=a,b")
    ids = settled(one)
    assert settled(two) == ids
    for page, keys in (one, "yy"), (two, "nsy"), (one, "uu"):
        for key in keys:
            page.keyboard.press(key)
        settled(page)
    assert server.stored("a,b") == {ids[0]: False, ids[2]: True}
    expect(card(one, ids[0])).to_have_attribute("data-state", "no")

    one.get_by_role("button", name="Propagate").click()
    expect(one.locator("#run-step")).to_contain_text(re.compile(r"s: (?!starting)\w+ \.\.\."))
    two.keyboard.press("y")
    expect(one.locator("#run-step")).to_contain_text("Propagated in", timeout=300_000)
    assert server.stored("a,b") == {ids[0]: False, ids[2]: True, ids[3]: True}
    assert Archive(folder).status()["concepts"]["a,b"]["positives"] == 1
    expect(one.locator("#run-status")).to_contain_text("New labels")
    two.keyboard.press("Enter")
    assert not set(settled(two)) & set(ids)


def test_starting_from_a_picture_or_a_shot_and_playing_it_on_a_phone(visit, spark, tmp_path):
    _, page = visit(filmed_copy(spark, tmp_path), "#concept=c&tab=start")
    page.set_viewport_size({"width": 360, "height": 700})
    upload = io.BytesIO()
    Image.fromarray(scene(17)).save(upload, "JPEG")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload a picture").click()
    chooser.value.set_files(
        {"name": "a.jpg", "mimeType": "image/jpeg", "buffer": upload.getvalue()}
    )
    expect(page.locator("#hint-pictures img")).to_be_visible()
    assert settled(page)[0] == "17 <i>&.png"
    expect(page.locator(".card img").first).to_have_js_property("naturalWidth", 128)
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("link", name="Examples").click()
    page.get_by_label("Part of an id").fill("TAPE")
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(4)
    tape = settled(page)
    page.keyboard.press("y")
    card(page, tape[2]).get_by_role("button", name="Play").click()
    expect(page.locator("video")).to_have_js_property("videoWidth", 128)
    expect(page.locator("video")).to_have_js_property("paused", False)
    assert page.locator("video").evaluate("film => film.duration") == pytest.approx(1.2, abs=0.05)
    page.keyboard.press("Escape")
    page.keyboard.press("n")
    expect(card(page, tape[2])).to_have_attribute("data-state", "no")

    page.get_by_label("Part of an id").fill("17 ")
    page.keyboard.press("Enter")
    expect(page.locator(".card")).to_have_count(1)
    page.keyboard.press("Space")
    reason = page.locator("#reasons button").first
    expect(reason).to_contain_text(re.compile(r"yes \+0\.[3-9]"))
    expect(reason.get_by_alt_text("An uploaded picture")).to_be_visible()
