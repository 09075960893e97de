import re
import shutil

import pytest
from playwright.sync_api import expect

from autograder import kit
from autograder.build import sync
from autograder.build.release import built_starter
from autograder.course import Course
from tests.browser.jupyterlab import PATIENCE, open_lesson

NAME = "01-emit-te"
ANSWER = """def relu(x):
    return te.compute(x.shape, lambda *index: te.max(x[index], 0))
__import__("os")._exit(3)"""


@pytest.mark.whole_lessons
@pytest.mark.timeout(600)
def test_validate_tells_the_marks_and_leaves_the_server_free(need, tmp_path):
    with open_lesson(NAME, tmp_path, need("chromium", "chromium-browser", "google-chrome")) as notebook:
        page = notebook.page
        course = Course(kit.folder())
        kept = sync.kept_starter(course, NAME, built_starter(course, NAME))
        (tmp_path / "assignments" / NAME / "starter.json").write_bytes(kept)
        expect(page.get_by_role("menuitem", name="Help")).to_be_visible()
        expect(page.get_by_role("menuitem", name="Nbgrader")).to_have_count(0)  # There is no exchange.
        notebook.cell("def relu(").locator(".cm-content").click()
        page.keyboard.press("ControlOrMeta+A")
        page.keyboard.insert_text(ANSWER)
        with page.expect_request(lambda request: "assignments/validate" in request.url):
            page.get_by_text("Validate", exact=True).click()

        dialog = page.locator("#validation-message")
        assert page.evaluate("() => fetch('/api/status').then(reply => reply.ok)")
        assert not dialog.count()

        expect(dialog).to_contain_text("Total: 1 of", timeout=PATIENCE)
        said = dialog.inner_text()
        assert "not answered yet" in said and "written answer: blank" in said and "exit status 3" in said
        assert "Partial credit" not in said and "cell failed" not in said

        page.get_by_role("button", name="Ok", exact=True).click()
        path = tmp_path / "assignments" / NAME / f"{NAME}.ipynb"
        shutil.copy(course.solution(NAME), path)
        button = page.locator(".validate-button")
        button.click()
        page.get_by_role("button", name="Cancel").click()  # In "File Changed".
        expect(page.get_by_text("Cannot save notebook")).to_be_visible()
        page.get_by_role("button", name="Ok", exact=True).click()
        expect(button).to_have_text("Validate")

        button.click()
        page.get_by_role("button", name="Reload from Disk").click()
        expect(dialog).to_contain_text("Total:", timeout=PATIENCE)
        said = dialog.inner_text()
        assert re.search(r"Total: (\d+) of \1 automatic points. A person marks 3 more.", said)
        assert "Grading tries further inputs" in said and "Success" not in said
