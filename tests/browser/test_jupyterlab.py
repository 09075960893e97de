import pytest
from playwright.sync_api import expect

from course_utils.exercises import find
from tests.browser.jupyterlab import PATIENCE, open_lesson


@pytest.mark.whole_lessons
@pytest.mark.timeout(600)
def test_a_student_errs_mends_it_and_finds_pictures_and_marks_after_reopening(need, tmp_path):
    name = find("inline_padding").answer
    with open_lesson(
        "03-schedule", tmp_path, need("chromium", "chromium-browser", "google-chrome")
    ) as notebook:

        def answer(line):
            notebook.run(f"def {name}(", typing=f"def {name}(sch):\n    {line}")
            return notebook.run('check("inline_padding"')

        notebook.cell("stepper(blur_func")
        notebook.command("notebook:run-all-above")
        assert "not answered yet" in notebook.run('check("inline_padding"').inner_text()

        report = answer('sch.compute_inline(sch.get_block("pad_temp"))')
        expect(report).to_contain_text("is from an older TVM. Today it is sch.get_sblock")
        expect(report).to_contain_text("line 2")
        expect(report.get_by_text("Traceback")).to_be_hidden()
        expect(answer('sch.compute_inline(sch.get_sblock("pad_temp"))')).to_contain_text("passed (1 / 1)")

        stepper = notebook.run("stepper(blur_func")
        stepper.get_by_role("slider").press("ArrowRight")
        expect(stepper).to_contain_text("Step 2 of", use_inner_text=True)
        stepper.get_by_label("Step: next").press("Enter")
        expect(stepper).to_contain_text("Step 3 of", use_inner_text=True)

        # Only a batch too large to draw in advance has a widget.
        journey = notebook.run("Largest difference:", typing="pictures.journey({'scores': np.eye(10)})")
        journey.locator(".noUi-handle").press("End")
        expect(journey).to_contain_text("largest: 9", use_inner_text=True, timeout=PATIENCE)
        expect(journey.locator(".loopcraft-saved")).to_be_hidden()

        error = notebook.run(
            "hasty.parallel", typing="sch.parallel(sch.get_loops(sch.get_sblock('nowhere'))[0])"
        )
        expect(error).to_contain_text("There is no block named nowhere")
        assert len(error.inner_text().splitlines()) < 15

        assert (
            "1 of 27 points; 3 left blank"
            in notebook.run("pictures.assembly(conv2d())", typing="progress()").inner_text()
        )

        notebook.reopen()
        stepper = notebook.cell("stepper(blur_func")
        expect(stepper).to_contain_text("Step 1 of", use_inner_text=True, timeout=PATIENCE)
        stepper.get_by_role("slider").press("ArrowRight")
        expect(stepper).to_contain_text("Step 2 of", use_inner_text=True)
        # With its kernel gone, a widget can't be drawn again.
        journey = notebook.cell("pictures.journey")
        expect(journey.get_by_text("model not found")).to_be_attached(timeout=PATIENCE)
        journey.get_by_role("slider").press("End")
        expect(journey).to_contain_text("largest: 7", use_inner_text=True)
        assert "Error displaying widget" not in journey.inner_text()

        notebook.command("notebook:clear-all-cell-outputs")
        notebook.run("start(")
        assert "1 of 27 points" in notebook.run("progress()").inner_text()
        notebook.run(f"def {name}(", typing=f"def {name}(sch):\n    pass")
        assert "0 of 27 points; 1 changed since" in notebook.run("progress()").inner_text()

        notebook.edit(f"def {name}(", f"def {name}(sch):\n    sch.compute_inline(sch.get_sblock('pad_temp'))")
        notebook.command("docmanager:save")
        assert "has not been run since you changed it" in notebook.run('check("inline_padding"').inner_text()
        notebook.run(f"def {name}(")
        assert "has not been run" not in notebook.run('check("inline_padding"').inner_text()

        notebook.command("docmanager:save")
        notebook.page.evaluate("() => jupyterapp.shell.currentWidget.context.rename('mine.ipynb')")
        notebook.restart()
        notebook.run("start(")
        assert "1 of 27 points" in notebook.run("progress()").inner_text()
