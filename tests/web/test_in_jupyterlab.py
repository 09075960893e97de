import pytest
from playwright.sync_api import expect

from tests.browser.jupyterlab import PATIENCE, open_lesson

NAME = "01-emit-te"


@pytest.mark.whole_lessons
@pytest.mark.timeout(600)
def test_the_pad_works_in_a_trusted_notebook_and_stands_still_in_another(need, tmp_path):
    pytest.importorskip("ziglang")
    path = tmp_path / "assignments" / NAME / f"{NAME}.ipynb"
    with open_lesson(NAME, tmp_path, need("chromium", "chromium-browser", "google-chrome")) as notebook:
        size = path.stat().st_size

        def reads_a_typed_digit(pad):
            expect(pad.get_by_role("status")).to_contain_text("It reads 3", timeout=PATIENCE)
            pad.get_by_role("button", name="Clear").press("2")  # Elsewhere, this key makes a heading.
            expect(pad.get_by_role("status")).to_contain_text("It reads 2")

        notebook.run("reader = None")
        reads_a_typed_digit(notebook.run("web.pad("))

        offer = notebook.run("reader = None", typing="from course_utils import web; web.ship(None)")
        with notebook.page.expect_download() as download:
            offer.get_by_role("link").click()
        assert download.value.path().read_bytes() == next(path.parent.rglob("digit-reader.html")).read_bytes()

        notebook.reopen()
        reads_a_typed_digit(notebook.cell("web.pad("))
        assert path.stat().st_size - size < 50_000
        path.write_bytes(path.read_bytes().replace(b"Now draw one", b"Changed elsewhere"))
        notebook.page.reload()
        notebook.wait_for_kernel()
        pad = notebook.cell("web.pad(")
        expect(pad.get_by_text("If no controls appear")).to_be_visible(timeout=PATIENCE)
        expect(pad.get_by_alt_text("Image 7")).to_be_visible()
        expect(pad.get_by_text("Clear")).to_be_hidden()
