"""What a user does in the web console, for tests that have the `browser` fixture."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlencode

from playwright.sync_api import Browser, Locator, Page, expect

from serve.server import TOKEN, WAIT_SECONDS

#: Chromium logs every request that fails, even one that the page handles.
FAILED = re.compile(
    r"Failed to load resource: (?:the server responded with a status of |)(\d+|net).*"
)
#: Stands among the statuses for a request that got no answer.
NO_ANSWER = "net"

expect.set_options(timeout=WAIT_SECONDS * 1000)


@contextmanager
def console(
    browser: Browser,
    url: str,
    refusals: Sequence[int] = (),
    tolerated: Collection[int | str] = (),
    **settings: Any,
) -> Iterator[Page]:
    """Open the console. It must log the HTTP statuses in `refusals`, and may log `tolerated`."""
    errors: list[str] = []
    requests: list[str] = []
    with browser.new_context(**settings) as context:
        context.set_default_timeout(WAIT_SECONDS * 1000)
        context.on("request", lambda request: requests.append(request.url))
        page = context.new_page()
        page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto(url)
        try:
            yield page
        finally:
            print("The browser's errors:", errors)

    logged = (FAILED.sub(r"\1", error) for error in errors)
    assert [each for each in logged if each not in map(str, tolerated)] == list(map(str, refusals))
    assert [each for each in requests if not each.startswith(f"{url}/")] == []


def sign_in(page: Page, token: str = TOKEN) -> None:
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def go_to(page: Page, section: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=section).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(section)


def open_table(page: Page, name: str) -> None:
    """Follow a link to the table's page, and wait for its figures."""
    page.evaluate("hash => { location.hash = hash }", f"#/table?{urlencode({'name': name})}")
    expect(page.get_by_role("heading", level=1)).to_have_text(name)
    expect(figure(page, "Health")).to_be_visible()


def come_back(page: Page) -> None:
    """Return to the tab, on which the page asks for news without waiting for its timers."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def editor(page: Page) -> Locator:
    return page.get_by_role("textbox", name="SQL")


def run(page: Page, sql: str) -> None:
    editor(page).fill(sql)
    page.keyboard.press("Control+Enter")


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def panel(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name, exact=True)


def figure(page: Page, name: str) -> Locator:
    """One of the large figures at the top of a page, with its note."""
    return page.locator(f".figures dt:text-is('{name}') + dd")


def outcome(page: Page) -> Locator:
    """What a table's page says of the run that has ended."""
    return panel(page, "Layout").get_by_role("status")
