"""A small course whose one lesson uses every feature of the format."""

from click.testing import CliRunner

from autograder import kit
from autograder.build import checks
from autograder.cli import main
from autograder.course import Course

NAME = "01-sums"
SOLUTION_LINE = "running_total = running_total + number * number"
MODEL_ANSWER = "Rounding depends on the order of the additions, so two orders give two different totals."

LESSON = """\
# Sums

The tile has {= tile[0] * tile[1] =} planes. See the [glossary](../../docs/course/glossary.md).

```{code-cell} ipython3
:tags: [setup]

from course_utils import check, hint, progress, solved, start

start("01-sums")
```

+++ {"needs": "squares"}

### Exercise: Squares

Add up the squares.

Hint: Is `a < b`? Try a <b>loop</b>.

```{code-cell} ipython3
:answer: squares
:points: 2

def squares(numbers):
    ### BEGIN SOLUTION
    running_total = 0
    # One at a time.
    for number in numbers:
        SOLUTION_LINE
    return running_total
    ### END SOLUTION
```

```{code-cell} ipython3
from sample_data import UNIT

if solved("squares"):
    print("derived", squares([100, 11]), UNIT)
```

+++ {"needs": "double"}

### Exercise: Double

Hint: Add them up first.

```{code-cell} ipython3
:answer: double
:points: 2

def double(numbers):
    ### BEGIN SOLUTION
    return 2 * sum(numbers)
    ### END SOLUTION
```

```{code-cell} ipython3
widget = {"model_id": "0", "version_major": 2, "version_minor": 0}
html = "<style>.own{color:red}</style><input class='own' oninput='this.title=1'>"
display({"application/vnd.jupyter.widget-view+json": widget, "text/html": html}, raw=True)
```

Why does the order matter?

+++ {"question": "order", "points": 3}

### BEGIN SOLUTION
MODEL_ANSWER
### END SOLUTION
""".replace("SOLUTION_LINE", SOLUTION_LINE).replace("MODEL_ANSWER", MODEL_ANSWER)

CHECKS = """\
from course_utils.authoring import Value, case, exercise


@exercise(Value())
def squares(draw):
    yield case(numbers=[1, 2], expected=5)


@exercise(Value())
def double(draw):
    yield case(numbers=[1, 2], expected=6)
"""
SETTINGS = """\
from pydantic import BaseModel


class Settings(BaseModel):
    tile: tuple[int, int, int, int] = (2, 4, 2, 2)
"""
FILES = {
    "lesson.md": LESSON,
    "checks.py": CHECKS,
    "settings.py": SETTINGS,
    "sample_data.py": 'UNIT = "in all"\n',
}
#: The files of the built lesson that students get.
GIVEN = {f"{NAME}.ipynb", "checks.py", "exercises.json", "sample_data.py", "settings.py", "starter.json"}


def make_course(root, monkeypatch):
    course = Course(root / "my course")
    checks.lay_out({name: text.encode() for name, text in FILES.items()}, course.solutions / NAME)
    (course.root / "docs/course").mkdir(parents=True)
    (course.root / "docs/course/glossary.md").write_text("# Glossary\n\nA zebrawood is a tile.\n")
    (course.root / "loopcraft.toml").write_text("")
    (course.root / "nbgrader_config.py").write_bytes((kit.folder() / "nbgrader_config.py").read_bytes())
    monkeypatch.chdir(course.root)
    return course


def loopcraft(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
