import os
import shutil

import pytest


@pytest.fixture(scope="module")
def browser():
    """Real Chromium. Per module, since Playwright's event loop would disturb other tests."""
    names = [os.environ.get("TOY_CHROMIUM") or "chromium", "chromium-browser", "google-chrome"]
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        pytest.skip("Chromium is not on PATH. Install it, or set TOY_CHROMIUM to its path.")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML from disk. A console error or a request for anything else fails the test."""
    faults, context = [], browser.new_context(offline=True)
    context.set_default_timeout(20_000)

    def open_page(html, width=1280):
        file = tmp_path / f"page-{len(context.pages)}.html"
        file.write_text(html, encoding="utf-8")
        page, allowed = context.new_page(), ("data:", file.as_uri())
        page.set_viewport_size({"width": width, "height": 900})
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("console", lambda entry: entry.type == "error" and faults.append(entry.text))
        page.on("request", lambda r: r.url.startswith(allowed) or faults.append(r.url))
        page.goto(file.as_uri())
        assert not faults
        return page

    yield open_page
    context.close()
    assert not faults
