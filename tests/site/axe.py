"""Runs axe-core on pages, in both themes. The dev extra pins it, as a part of axe-playwright-python."""

import importlib.resources
from pathlib import Path

from tests.site.phone import THEMES, WIDTH

_RUN = """async (options) => {
    document.querySelectorAll("details").forEach((fold) => (fold.open = true));
    // The site marks its scrolling boxes a frame after it has seen them grow.
    for (const _ of [1, 2, 3]) await new Promise(requestAnimationFrame);
    const { violations } = await axe.run({ resultTypes: ["violations"], ...options });
    return violations
        .filter(({ impact }) => ["serious", "critical"].includes(impact))
        .flatMap(({ id, nodes }) => nodes.map(({ html, any }) => [id, html.slice(0, 160), any[0]?.message]))
        .map((parts) => parts.join(": "));
}"""


def violations(tab):
    """What is serious or critical in the page as it now stands, with every fold open."""
    if not tab.evaluate("'axe' in window"):
        tab.evaluate((importlib.resources.files("axe_playwright_python") / "axe.min.js").read_text("utf-8"))
    found = []
    # Only colours differ between the themes, so one rule is enough for the second.
    for theme, options in zip(
        THEMES, ({}, {"runOnly": ["color-contrast", "link-in-text-block"]}), strict=True
    ):
        tab.emulate_media(color_scheme=theme)
        found += [f"{theme}, {fault}" for fault in tab.evaluate(_RUN, options)]
    return found


def faults(browser, pages, width=WIDTH):
    """A page is a file or an address. At a phone's width the most boxes scroll."""
    found = []
    with browser.new_page(viewport={"width": width, "height": 800}, offline=True) as tab:
        for page in pages:
            tab.goto(address := page.as_uri() if isinstance(page, Path) else page)
            found += [f"{address.rpartition('/')[2]}, {fault}" for fault in violations(tab)]
    return found
