"""Makes plain `nbgrader` commands and the formgrader work in this course folder."""

from pathlib import Path

from autograder import plugin
from autograder.build import release

c = get_config()  # noqa: F821 (nbgrader provides it)

release.configure(c, Path(__file__).parent)
plugin.configure(c)

# Your own settings go below. On a shared server, for example:
# c.CourseDirectory.course_id = "compilers-101"
# c.Exchange.root = "/srv/nbgrader/exchange"
