"""The kit's own lessons. Each notebook runs once, and the site reuses the result from the cache."""

import re

from autograder import kit
from autograder.course import Course
from autograder.site.publish import publish
from course_utils.exercises import assignments

CHECKOUT = Course(kit.folder())
LESSONS = CHECKOUT.lessons()


def points(name):
    return {exercise.id: exercise.points for exercise in assignments()[name].exercises}


def assert_publishes_whole(course, out, solutions):
    # With two jobs, runs that shared the machine will do, so those of the earlier tests are used.
    assert publish(course, out, solutions=solutions, jobs=2) == []
    for name in LESSONS:
        html = (out / "assignments" / name / f"{name}.html").read_text()
        assert html.count("<summary>Solution</summary>") == (len(points(name)) if solutions else 0)
        assert "cell_output" in html and 'class="practice"' in html
        for file in re.findall(r'href="(in-browser/[^"]*)"', html):
            assert (out / "assignments" / name / file).is_file()
    for page in out.rglob("*.html"):
        assert not re.findall(r'(?:\bsrc|<link[^>]*href)="(?:https?:)?//[^"]*', page.read_text())
