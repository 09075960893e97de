"""With no sandbox, no route runs a student's code until the instructor opts out."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import pytest
from click.testing import CliRunner
from nbgrader.apps import NbGraderAPI

from autograder import kit
from autograder.build import release
from autograder.cli import main
from autograder.course import Course, CourseError
from autograder.export.leaderboard import AnswerTimer
from autograder.gradebook.book import Book
from autograder.grading import isolation, workers
from autograder.grading.batch import grade_class, grader_for
from autograder.grading.grader import Grader, grade_folder
from course_utils.grading import saved as teaching
from course_utils.grading.jobs import JobOutcome
from course_utils.launcher import validate
from course_utils.processes import bubblewrap, launch
from tests.grading.classroom import CLIP, NAME, command, in_this_process, run, submit
from tests.grading.submissions import FILE, beside, first

NONE = launch.Support("bubblewrap (bwrap) is not installed", forks=sys.platform == "linux")


@pytest.fixture
def trace(course, tmp_path):
    """The file that the one submission makes if it runs."""
    submit(course, "a", beside(f"open({str(tmp_path / 'ran')!r}, 'w')")(course))
    return tmp_path / "ran"


def names_the_opt_out(text):
    return "--no-sandbox" in text and "require_sandbox = false" in text


@pytest.mark.parametrize(
    ("platform", "remedy"),
    [("linux", "apt install bubblewrap"), ("darwin", "Grade on Linux"), ("win32", "WSL")],
)
def test_each_platform_is_told_its_remedy_and_the_opt_out(course, trace, monkeypatch, platform, remedy):
    monkeypatch.setattr(launch, "support", launch.support.__wrapped__)
    monkeypatch.setattr(shutil, "which", lambda _name: None)
    for module in (bubblewrap, isolation):
        monkeypatch.setattr(module, "sys", type("System", (), {"platform": platform}))
    monkeypatch.chdir(course.root)
    done = CliRunner().invoke(main, ["grade", NAME])
    assert done.exit_code == 1 and remedy in done.output and names_the_opt_out(done.output)
    with pytest.raises(CourseError, match=remedy):
        grade_folder(course, NAME, course.root / "submitted/a" / NAME)
    assert not trace.exists() and not (course.root / "grades.csv").exists()


@pytest.mark.whole_lessons
def test_nbgrader_autograde_refuses_without_bubblewrap(course, trace):
    words, variables = command("nbgrader", "autograde", NAME), os.environ | {"PATH": ""}
    done = subprocess.run(words, cwd=course.root, env=variables, capture_output=True, text=True)
    assert done.returncode == 1 and names_the_opt_out(done.stderr), done.stderr
    assert not trace.exists()


def test_the_formgraders_button_refuses_in_a_sentence(course, trace, pretend):
    pretend(NONE)
    outcome = NbGraderAPI(config=release.configuration_of(course)).autograde(NAME, "a")
    assert not outcome["success"] and outcome["error"].startswith("Nothing was run") and not trace.exists()


@pytest.mark.parametrize("is_inside", [True, False])
def test_check_refuses_a_notebook_that_was_handed_in(
    course, trace, pretend, monkeypatch, tmp_path, is_inside
):
    pretend(NONE)
    folder = course.root / "submitted/a" / NAME
    path = (folder if is_inside else shutil.copytree(folder, tmp_path / "download")) / FILE
    monkeypatch.chdir(tmp_path if is_inside else course.root)
    done = CliRunner().invoke(main, ["check", str(path)])
    assert done.exit_code == 1 and "require_sandbox = false" in done.output and not trace.exists()
    assert not teaching.course_of_handed_in(course.starter(NAME))
    path.write_text('{"cells": []}')
    assert validate.is_lesson(path), "nbgrader's own Validate has no sandbox"
    settings = course.root / "loopcraft.toml"
    settings.write_text(settings.read_text().replace("[grading]", "[grading]\nrequire_sandbox = false"))
    assert not validate.is_lesson(path)
    assert "sandbox" not in CliRunner().invoke(main, ["check", str(path)]).output


@pytest.mark.whole_lessons
@pytest.mark.parametrize("words", [("autograder", "check"), ("nbgrader", "validate")])
def test_checks_that_were_handed_in_are_not_loaded(course, tmp_path, words):
    folder = submit(
        course, "a", {FILE: first(CLIP)(course), "checks.py": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    )
    shutil.copy(kit.folder() / "solutions" / NAME / "exercises.json", folder)
    shutil.copy(course.assignments / NAME / "starter.json", folder)
    said = run(course, *words, shutil.move(folder, tmp_path / "download") / FILE)
    assert "Total: 1 of 3" in said and not (tmp_path / "ran").exists()


def test_a_build_from_within_a_submission_loads_none_of_it(course, tmp_path, monkeypatch):
    folder = submit(course, "a", {"checks.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})
    shutil.copy(kit.folder() / "solutions" / NAME / "exercises.json", folder)
    monkeypatch.chdir(folder)
    done = CliRunner().invoke(main, ["build"])
    assert done.exit_code == 1 and "may be a student's" in done.output and not (tmp_path / "ran").exists()


def test_the_leaderboard_refuses(course, pretend):
    pretend(NONE)
    with pytest.raises(CourseError, match="requires a sandbox"):
        AnswerTimer(Grader(course, NAME))


def test_a_remote_worker_without_a_sandbox_runs_nothing(course, trace, pretend):
    job = Grader(course, NAME).prepare(course.root / "submitted/a" / NAME).job
    pretend(NONE)
    outcome = workers.work_remotely(job)
    assert NONE.obstacle in outcome.fault and names_the_opt_out(outcome.fault)
    assert not outcome.is_final and not trace.exists()


def test_opting_out_reaches_the_jobs_and_keeps_the_other_settings(course):
    isolation.waive(course)
    grading = (
        Grader(course, NAME).prepare(submit(course, "a", first(CLIP)(course))).job.terms.settings.grading
    )
    assert (grading.require_sandbox, grading.answer_seconds) == (False, 3)


def test_a_verdict_from_outside_a_sandbox_is_not_reused(course, monkeypatch, pretend):
    submit(course, "a", first(CLIP)(course))
    pretend(NONE)
    monkeypatch.setattr(workers, "work", lambda _job: JobOutcome(refusal="Made up.", sandboxed=False))
    with in_this_process(None, None) as local:
        monkeypatch.setattr(
            workers, "open_workers", lambda _, at: nullcontext(replace(local, remote=bool(at)))
        )

    def judged(waived, scheduler=None):
        fresh = Course(course.root)
        if waived:
            isolation.waive(fresh)
        with Book.of(fresh) as book:
            return grade_class(book, grader_for(book, NAME), "grade", "a", scheduler=scheduler).judged

    assert [judged(waived=True), judged(waived=True)] == [1, 0]
    with pytest.raises(CourseError, match="requires a sandbox"):
        judged(waived=False)
    assert judged(waived=False, scheduler="a cluster") == 1


def test_nbgraders_own_grader_needs_the_opt_out_even_beside_a_sandbox(course):
    with pytest.raises(CourseError, match="essay was not graded.*require_sandbox = false"):
        isolation.require_opt_out(course, "essay")
    isolation.waive(course)
    isolation.require_opt_out(course, "essay")


def test_verify_runs_the_authors_code_without_a_sandbox(course, monkeypatch, pretend):
    pretend(NONE)
    asked = []
    monkeypatch.setattr(workers, "open_workers", in_this_process)
    monkeypatch.setattr(workers, "work", lambda job: asked.append(job.terms.settings.grading) or JobOutcome())
    monkeypatch.chdir(course.root)
    done = CliRunner().invoke(main, ["verify", "--mutants", "0", "--seeds", "1"])
    assert [grading.require_sandbox for grading in asked] == [False, False], done.output
