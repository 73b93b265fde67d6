"""A real browser, and what a user does in it."""

import contextlib

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support import programs

PHONE = {"width": 380, "height": 800}
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def opened(program="chromium", downloads=None, **options):
    """A context that confirms every question. Leaving the block fails if a page's script threw, or
    if one asked for anything beyond this machine."""
    with sync_playwright() as playwright:
        paths = {"executable_path": programs.find(program), "downloads_path": downloads}
        if program == "chromium":
            quiet = ["--disable-background-networking", "--disable-component-update"]
            browser = playwright.chromium.launch(**paths, args=quiet)
        else:  # this channel drives Mozilla's own build
            browser = playwright.firefox.launch(**paths, channel="moz-firefox")
        context, errors, asked = browser.new_context(**options), [], set()
        context.questions = []
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: asked.add(request.url))
        context.on("dialog", lambda one: (context.questions.append(one.message), one.accept()))
        yield context
        assert not errors
        assert not [url for url in asked if "://127.0.0.1:" not in url and url[:5] != "data:"]


def sign_in(context, url, token, place=""):
    """By keyboard alone."""
    page = context.new_page()
    page.goto(f"{url}#{place}")
    expect(page.get_by_label("Token", exact=True)).to_be_focused()
    page.keyboard.insert_text(token)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
    return page


def at_node(context, folder, place=""):
    url, token = ((folder / "state" / name).read_text() for name in ("http.url", "node.token"))
    return sign_in(context, url, token, place)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True).first


def press(page, name):
    expect(button(page, name)).to_be_enabled()
    button(page, name).press("Enter")


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).first.press("Enter")


def click_twice(page, name):
    """A double click, and then two clicks that the browser does not take for one."""
    expect(button(page, name)).to_be_enabled()
    button(page, name).scroll_into_view_if_needed()
    box = button(page, name).bounding_box()
    where = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.dblclick(*where, delay=60)
    page.mouse.click(*where)


def shows(page, words):
    expect(page.get_by_role("main")).to_contain_text(words, use_inner_text=True)


def heading(page):
    return page.get_by_role("heading", level=1)


def start(page, text):
    follow(page, "Start a run")
    heading(page).filter(has_text="Start a run").wait_for()
    if button(page, "Write it as text").count():
        press(page, "Write it as text")
    page.get_by_label("Study, as YAML or JSON").fill(text)
    press(page, "Start run")


def audit(page):
    """No serious fault by axe-core, no sideways scrolling, and no text that became markup."""
    found = Axe().run(page).response["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    assert not [(one["id"], one["nodes"][0]["html"]) for one in serious]
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not page.locator("img").count()
