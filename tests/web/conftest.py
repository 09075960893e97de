import numpy as np
import pytest

RUN = """async ([name, inputs]) => {
  window.model ??= await Loopcraft.load("model.js");
  const plain = value => Array.isArray(value) ? value.map(plain) : {values: Array.from(value, Number)};
  return plain(model.run(name, ...inputs));
}"""


@pytest.fixture(scope="module")
def browser(need):
    pytest.importorskip("ziglang")
    chromium = need("chromium", "chromium-browser", "google-chrome")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a file with no network, 390 pixels wide. An error in a script fails the test."""
    contexts, errors = [], []

    def open_page(path, **options):
        size = {"width": 390, "height": 800}
        contexts.append(browser.new_context(viewport=size, offline=True, **options))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def opened(visit):
    """Gives `run(name, *arrays)` for an export's page. Its results are flat."""

    def arrays(value):
        return np.array(value["values"]) if isinstance(value, dict) else [arrays(item) for item in value]

    def open_export(path):
        page = visit(path)

        def run(name, *inputs):
            return arrays(page.evaluate(RUN, [name, [np.ravel(x).tolist() for x in inputs]]))

        run.page = page
        return run

    return open_export
