"""Makes report.png, the README's picture of the report: python docs/images/screenshot.py."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import toy

PICTURE = Path(__file__).with_name("report.png")

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1100, "height": 1600}, device_scale_factor=1.6)
    page.set_content(toy.report(*toy.load("motif"), input="circuit" * 4).html)
    # Only the title and the live panels, without the article between them.
    page.add_style_tag(
        content="""main > :not(.panel), .byline, .lead { display: none }
        header { padding: 20px 0 10px } header .page > h1 { grid-column: wide; font-size: 30px }"""
    )
    page.click("#position-19")
    page.click("#graph .node >> nth=-2")
    page.mouse.move(0, 0)
    page.wait_for_selector("#accuracy[aria-busy=false]")
    height = page.evaluate("document.querySelector('main').getBoundingClientRect().bottom")
    page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": 1100, "height": height})
