import numpy as np
import pytest

from course_utils import pictures


def test_pictures_work_on_a_phone_with_no_kernel_and_no_network(need, drawn, conv, tiled, residual):
    chromium = need("chromium", "chromium-browser", "google-chrome")
    playwright = pytest.importorskip("playwright.sync_api")
    values = np.arange(4 * 32 * 26 * 26.0).reshape(4, 32, 26, 26)
    views = [
        drawn(pictures.stepper, conv, tiled()),
        drawn(pictures.tiles, tiled()),
        drawn(pictures.loops, conv, tiled()),
        drawn(pictures.graph, residual),
        drawn(pictures.errors, -values, values),
        drawn(pictures.journey, {"conv": values}),
        drawn(pictures.grid, values[0, 0, :4], memory=True),
    ]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 360, "height": 700}, offline=True)
        page.set_content("<!doctype html>" + "".join(str(view.html) for view in views))
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        page.get_by_label("Step", exact=True).fill("12")
        page.get_by_label("Iteration").fill("1")
        text = page.inner_text("body")
        browser.close()
    assert "Step 12 of 13" in text and "Step 1 of 13" not in text
    assert "Tile 0, step 1:" in text and "Tile 0, step 0:" not in text
