"""Reads a lesson.md into cells, and refuses the mistakes that can be seen in one cell."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import jinja2
from jupytext.myst import MystMetadataParsingError, myst_to_notebook
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from autograder.build import rubrics
from autograder.course import CourseError, read_text, suggest
from course_utils import lessons
from course_utils.grading import regions
from course_utils.migration import migrated
from course_utils.settings import Settings, lesson_values

TAGS = ("setup", "raises-exception")
STATEMENT = re.compile(r"^### Exercise: .*\S", re.MULTILINE)

_EXPRESSION = re.compile(r"\{=(.+?)=\}")
_SOLVED = re.compile(r"""\bsolved\(["']([\w-]+)["']\)""")
_FENCE = re.compile(r"^\s*```+\s*\{", re.MULTILINE)
_Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]


def _listed(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


class Options(BaseModel):
    """What an author may say about a cell."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    tags: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    needs: Annotated[tuple[_Id, ...], BeforeValidator(_listed)] = ()
    answer: _Id | None = None
    function: _Id | None = None
    question: _Id | None = None
    points: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None


@dataclass(frozen=True)
class LessonCell:
    is_code: bool
    source: str
    options: Options
    place: str  #: File and line, for messages.
    rubric: rubrics.Rubric = ()  #: A written question's. It has been taken out of `source`.

    def error(self, message: str) -> CourseError:
        return CourseError(f"{self.place}: {message}")


def read_lesson(path: Path, settings: Settings) -> list[LessonCell]:
    text = _fill(read_text(path), path, settings)
    try:
        notebook = myst_to_notebook(text, add_source_map=True)
    except MystMetadataParsingError as error:
        raise CourseError(f"{path}: {error}") from None
    cells = []
    for node, line in zip(notebook.cells, notebook.metadata.source_map, strict=True):
        place = f"{path}, line {line if node.cell_type == 'code' else line + 1}"
        if node.cell_type == "raw":
            raise CourseError(f"{place}: a lesson has only prose and `{{code-cell}}` cells")
        options = _options(dict(node.metadata), place)
        if node.cell_type == "code":
            node.source = migrated(node.source)
            # A cell that asks for an answer cannot run once that exercise is left out.
            needs = dict.fromkeys((*options.needs, *_SOLVED.findall(node.source)))
            options = options.model_copy(update={"needs": tuple(needs)})
        cell = LessonCell(node.cell_type == "code", node.source.strip("\n").rstrip(), options, place)
        if fault := _fault(cell):
            raise cell.error(fault)
        cells.append(cell if cell.is_code else _with_rubric_apart(cell))
    return cells


def _with_rubric_apart(cell: LessonCell) -> LessonCell:
    try:
        source, rubric = rubrics.split(cell.source, cell.options.points)
    except ValueError as error:
        raise cell.error(str(error)) from None
    if rubric and regions.fault(source):
        raise cell.error("write the model answer above its rubric")
    return replace(cell, source=source, rubric=rubric)


def settings_for(folder: Path, settings: Settings) -> dict[str, Any]:
    """Gives the values of a lesson's own settings. A lesson that borrows its checks has the kit's."""
    declaring = [folder] if lessons.has_part(folder, "checks") else [*lessons.stock().values()]
    return lesson_values(settings, declaring)


def as_json(value: Any) -> Any:
    """Turns a setting's value into the plain types that a notebook and a kept release can hold."""
    return TypeAdapter(Any).dump_python(value, mode="json")


def _fill(text: str, path: Path, settings: Settings) -> str:
    """Fills in each `{= ... =}`. Nothing else is special, so braces in code and prose need no escaping."""
    jinja, values = jinja2.Environment(undefined=jinja2.StrictUndefined), settings_for(path.parent, settings)

    def value(match: re.Match[str]) -> str:
        try:
            return str(jinja.compile_expression(match[1], undefined_to_none=False)(**values))
        except (jinja2.TemplateError, ArithmeticError, TypeError) as error:
            line = text.count("\n", 0, match.start()) + 1
            raise CourseError(f"{path}, line {line}: cannot fill in `{match[0]}`: {error}") from None

    return _EXPRESSION.sub(value, text)


def _options(metadata: dict[str, Any], place: str) -> Options:
    try:
        return Options.model_validate(metadata)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            message = f"a cell has no option {key!r}.{suggest(key, Options.model_fields)}"
        else:
            message = f"`{key}`: {problem['msg']}"
        raise CourseError(f"{place}: {message}") from None


def _fault(cell: LessonCell) -> str | None:
    options = cell.options
    for tag in options.tags:
        if tag not in TAGS:
            return f"there is no tag {tag!r}.{suggest(tag, TAGS)}"
    if _FENCE.search(cell.source):
        if cell.is_code:
            return "this cell has no closing ``` before the next one opens"
        return "the only directive that JupyterLab can show is ```{code-cell}, at the start of a line"
    if not cell.is_code and STATEMENT.search(cell.source) and not options.needs:
        return 'an exercise\'s statement needs a cell of its own, opened by `+++ {"needs": "ID"}`'
    if fault := regions.fault(cell.source):
        return fault
    if cell.is_code and options.question:
        return "a written question's answer is prose, not a code cell"
    if not cell.is_code and (options.answer or options.tags):
        return "`answer` and `tags` belong to a code cell"
    if options.answer and options.tags:
        return "an answer cell takes no tags"
    if bool(options.question) != bool(options.points) and not options.answer:
        return "`question` and `points` go together"
    if options.function and not options.answer:
        return "`function` belongs to a cell with `answer`"
    graded = options.answer or options.question
    if graded and not regions.solutions(cell.source):
        return f"the answer to {graded!r} has no `{regions.BEGIN}`"
    if not graded and regions.solutions(cell.source):
        return "this cell holds a solution, but has neither `answer` nor `question` among its options"
    return None
