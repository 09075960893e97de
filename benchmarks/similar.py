"""The speed of `loopcraft similar`, and how often it is wrong. Run from the checkout:

python -m benchmarks.similar speed [--students 400]
python -m benchmarks.similar errors FOLDER... [--known FOLDER]...

Each folder holds one writer's own answers, as ASSIGNMENT/EXERCISE.py and ASSIGNMENT/QUESTION.md.
"""

import ast
import csv
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from itertools import combinations
from pathlib import Path

import click

from autograder import kit
from autograder.build import sync
from autograder.build.assignment import Lesson
from autograder.course import Course
from autograder.similar import phrases
from autograder.similar.answers import Classwork, published_answers
from autograder.similar.pairing import find_pairs
from course_utils.grading.release import grade_id
from tests.similar import disguise

TARGET_SECONDS = 60
DISGUISES = {
    "renamed": [disguise.renamed],
    "renamed, moved and added to": [disguise.renamed, disguise.padded],
    "that, and a statement split": [disguise.renamed, disguise.padded, disguise.split],
}

Answers = dict[str, str]


def disguised(answers: Answers, lesson: Lesson, level: str, rng: random.Random) -> Answers:
    copy = {}
    for name, source in answers.items():
        if name in lesson.answers:
            for step in DISGUISES[level]:
                source = step(source, rng, lesson.answers[name])
            copy[name] = source
        else:
            copy[name] = disguise.reworded(source, rng)
    return copy


def scrambled(source: str, is_code: bool, rng: random.Random) -> str:
    """An answer of the published one's size that nobody else has. It need not be right."""
    if not is_code:
        return " ".join(rng.sample(source.split(), len(source.split())))
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and rng.random() < 0.7:
            node.attr += str(rng.randrange(30))
        elif isinstance(node, ast.Call):
            node.args.insert(rng.randint(0, len(node.args)), ast.Constant(rng.randrange(30)))
        elif isinstance(node, ast.Subscript):
            node.value = ast.Attribute(node.value, f"part{rng.randrange(30)}")
    return ast.unparse(tree)


def hand_in(course: Course, lesson: Lesson, student: str, answers: Answers) -> None:
    notebook = json.loads(course.starter(lesson.name).read_text())
    for cell, known in zip(notebook["cells"], lesson.starter.cells, strict=True):
        cell["source"] = answers.get(grade_id(known), cell["source"])
    path = course.root / "submitted" / student / lesson.name / f"{lesson.name}.ipynb"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(notebook))


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--assignment", "name", default="01-emit-te", show_default=True)
@click.option("--students", default=400, show_default=True)
@click.option("--copiers", default=10, show_default=True, help="The percentage who copy the solution.")
def speed(name: str, students: int, copiers: int) -> None:
    """No two students have the same text. One in twenty of the rest copies the student before."""
    rng, level = random.Random(0), "renamed, moved and added to"
    with tempfile.TemporaryDirectory() as folder:
        course = Course(Path(folder, "course"))
        kit.copy_course(course.root)
        sync.build(course, [name])
        lesson, published, planted = Lesson.of(course, name), published_answers(course, name), set()
        answers: Answers = {}
        for number in range(students):
            student = f"student-{number:04}"
            if number >= students * (1 - copiers / 100):
                answers = disguised(published, lesson, level, rng)
                planted.add((student, "published"))
            elif number % 20 == 19:
                answers = disguised(answers, lesson, level, rng)
                planted.add((f"student-{number - 1:04}", student))
            else:
                answers = {e: scrambled(text, e in lesson.answers, rng) for e, text in published.items()}
            hand_in(course, lesson, student, answers)
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "autograder", "similar", name], cwd=course.root, check=True)
        seconds = time.monotonic() - started
        with (course.root / f"{name}-similar.csv").open(newline="") as file:
            found = {(row["student"], row["other"]) for row in csv.DictReader(file)}
        megabytes = (course.root / f"{name}-similar.html").stat().st_size / 1e6
    click.echo(f"{students} students: {seconds:.1f} s (target {TARGET_SECONDS}); page {megabytes:.1f} MB")
    click.echo(f"{len(found & planted)} of {len(planted)} planted pairs, and {len(found - planted)} others")
    sys.exit(0 if seconds < TARGET_SECONDS and found == planted else 1)


@main.command()
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--known",
    multiple=True,
    type=click.Path(exists=True, path_type=Path),
    help="Writers on whom the rules were tuned. They are in the class, but pairs among them don't count.",
)
def errors(folders: tuple[Path, ...], known: tuple[Path, ...]) -> None:
    """Any pair among independent writers is false. Then one more student copies one of them."""
    course, rng, hits, tries = Course.find(), random.Random(0), Counter[str](), Counter[str]()
    new, writers = {str(folder) for folder in folders}, [str(folder) for folder in (*known, *folders)]

    def tally(label: str, hit: object) -> None:
        hits[label] += bool(hit)
        tries[label] += 1

    for name in sorted(path.name for path in folders[0].iterdir() if path.is_dir()):
        lesson, published = Lesson.of(course, name), published_answers(course, name)
        honest = {
            writer: {
                p.stem: p.read_text() for p in sorted(Path(writer, name).iterdir()) if p.stem in published
            }
            for writer in writers
        }
        found = listed(lesson, published, honest)
        for one, two in combinations([*writers, None], 2):
            if one and new & {one, two}:
                label = "false, between writers" if two else "false, with the published solution"
                exercises = found.get(frozenset([one, two]), set())
                tally(f"{label}: notebooks", exercises)
                for exercise in sorted(honest[one]):
                    tally(
                        f"{label}: {'code' if exercise in lesson.answers else 'prose'}", exercise in exercises
                    )
                if exercises:
                    click.echo(f"{name}: {one} and {two or 'published'}: {', '.join(sorted(exercises))}")
        for source in [*sorted(new), None]:
            for level in DISGUISES:
                original = honest[source] if source else published
                copy = disguised(original, lesson, level, rng)
                code = {exercise: text for exercise, text in copy.items() if exercise in lesson.answers}
                parts = [
                    ("all the code", code),
                    *((f"one, {kind(e, original[e], lesson)}", {e: copy[e]}) for e in copy),
                ]
                for label, part in parts:
                    found = listed(lesson, published, honest | {"copier": part})
                    # A copy of an answer that is itself like the solution is listed under the solution.
                    seen = any(frozenset(["copier", other]) in found for other in (source, None))
                    how = "reworded" if label.endswith("prose") else level
                    tally(f"found, from {'a writer' if source else 'the solution'}: {label}, {how}", seen)
    for label in sorted(tries):
        click.echo(f"{label:<96}{hits[label]:>4} of {tries[label]}")


def kind(exercise: str, source: str, lesson: Lesson) -> str:
    if exercise not in lesson.answers:
        return "prose"
    written, given = (phrases.count(phrases.of_code(s)) for s in (source, lesson.graded[exercise].source))
    size = (written - given).total()
    return f"code of {'under 40' if size < 40 else '40 to 99' if size < 100 else '100 or more'} phrases"


def listed(lesson: Lesson, published: Answers, answers: dict[str, Answers]) -> dict[frozenset, set[str]]:
    pairs = find_pairs(Classwork(lesson, published, answers, [], {})).pairs
    return {frozenset([pair.student, pair.other]): {m.exercise for m in pair.matches} for pair in pairs}


if __name__ == "__main__":
    main()
