import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright


@contextlib.contextmanager
def chromium(**options):
    """A browser context. Leaving the block fails if any of its pages' scripts threw."""
    if not (program := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        context = playwright.chromium.launch(executable_path=program, args=quiet).new_context(
            **options
        )
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        yield context
        assert not errors


def sign_in(context, url, token):
    """By keyboard alone."""
    page = context.new_page()
    page.goto(url)
    page.get_by_label("Token").wait_for()
    page.keyboard.type(token)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Sign out").wait_for()
    return page
