"""Headless Chromium, for the console's tests."""

import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, sync_playwright

pytest.register_assert_rewrite("serve.browsing")

NO_BACKGROUND_TRAFFIC = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    """Lasts for a module only, since Playwright keeps an event loop in the tests' thread."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "the console's tests need chromium on PATH"
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", *NO_BACKGROUND_TRAFFIC]
        with playwright.chromium.launch(executable_path=chromium, args=arguments) as launched:
            yield launched
