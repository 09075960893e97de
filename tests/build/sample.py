"""A small course whose one lesson uses every feature of the format, and needs no TVM to run."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

from click.testing import CliRunner

from autograder import kit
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

from sample_judge import check, hint, progress, solved, start

start("01-sums")
```

+++ {"needs": "squares"}

### Exercise: Squares

Add up the squares.

```{code-cell} ipython3
:answer: squares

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
if solved("squares"):
    print("derived", squares([100, 11]))
```

+++ {"needs": "double"}

### Exercise: Double

```{code-cell} ipython3
:answer: double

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

JUDGE = """\
marks = {}
start = hint = progress = lambda *args: None
solved = marks.get


def check(name, answer):
    marks[name] = 2.0 * (answer([1, 2]) == {"squares": 5, "double": 6}[name])
    return marks[name]
"""


@dataclass(frozen=True)
class Exercise:
    id: str
    title: str
    answer: str
    points: float = 2
    hints: tuple = ("Is `a < b`? Try a <b>loop</b>.",)


def assignments(settings):
    exercises = [Exercise(name, name.title(), name) for name in ("squares", "double")]
    kept = [replace(e, points=settings.points.get(e.id, 2)) for e in exercises if e.id not in settings.omit]
    return {NAME: SimpleNamespace(name=NAME, title="Sums", exercises=kept)}


def make_course(root, monkeypatch):
    course = Course(root / "my course")
    course.lesson(NAME).parent.mkdir(parents=True)
    course.lesson(NAME).write_text(LESSON)
    course.lesson(NAME).with_name("sample_judge.py").write_text(JUDGE)
    (course.root / "docs/course").mkdir(parents=True)
    (course.root / "docs/course/glossary.md").write_text("# Glossary\n\nA zebrawood is a tile.\n")
    (course.root / "loopcraft.toml").write_text("")
    (course.root / "nbgrader_config.py").write_bytes((kit.folder() / "nbgrader_config.py").read_bytes())
    monkeypatch.setattr("course_utils.exercises.assignments", assignments)
    monkeypatch.chdir(course.root)
    return course


def loopcraft(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
