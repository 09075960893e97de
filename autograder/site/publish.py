"""Makes the site: runs the lessons, builds their pages, and puts the students' zip beside them."""

import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nbformat import NotebookNode

from autograder.build import bundle, conflicts, guard, handouts, needed
from autograder.build.needed import PAGES
from autograder.build.release import starter_notebook
from autograder.build.sync import solution_notebooks
from autograder.course import Course
from autograder.site import folder, notes, project
from autograder.site.execute import execute_all, run_of, scores
from autograder.site.withheld import withheld


def publish(
    course: Course,
    out: Path,
    names: Iterable[str] = (),
    *,
    solutions: bool = True,
    named: Iterable[str] = (),
    run: Iterable[str] | None = None,
    jobs: int | None = None,
    on_done: Callable[[str], None] = lambda name: None,
    say: Callable[[str], None] = lambda line: None,
) -> list[str]:
    """Write the site to `out`, and return warnings for its author. `on_done` hears of each lesson run.

    With `run`, only those lessons are run. The others get a page with no outputs, which says so.
    A lesson has its solutions once it is over for the class, or if it is `named`. `say` hears which do.
    """
    folder.check_usable(out)
    conflicts.refuse([course.root / PAGES])
    sources = solution_notebooks(course, names)
    starters = {name: starter_notebook(notebook) for name, notebook in sources.items()}
    named = [found for name in named for found in course.lessons([name])]
    kept = withheld(course, sources, named) if solutions else dict.fromkeys(course.lessons(), "")
    solved = [name for name in sources if name not in kept]
    for line in (*_plan(sources, kept), *needed.news(course, sources)):
        say(line)
    # Without solutions it is the starters that run, so no output can stem from an answer.
    notebooks = {name: (sources if name in solved else starters)[name] for name in sources}
    chosen = [*notebooks] if run is None else [found for name in run for found in course.lessons([name])]
    executed = execute_all(course, {n: nb for n, nb in notebooks.items() if n in chosen}, jobs, on_done)
    with tempfile.TemporaryDirectory(prefix="loopcraft-") as scratch, ThreadPoolExecutor(1) as pool:
        laid_out, built, archive = (Path(scratch, name) for name in ("project", "html", notes.ZIP))
        project.lay_out(course, notebooks | executed, starters, laid_out, solved)
        packing = pool.submit(bundle.write_from, course, sources, archive)
        warnings = project.build(laid_out, built)
        packing.result()
        if kept:
            pages = {(out / path.relative_to(built)): path for path in built.rglob("*") if path.is_file()}
            pages = {path: path for path in folder.strangers(out)} | pages
            files = ((str(place), path.read_bytes()) for place, path in sorted(pages.items()))
            shown = set(course.lessons()) - kept.keys()
            guard.search(course, files, "The site was not written", sources, shown=shown)
        archive.rename(built / notes.ZIP)  # Only now, since it has been searched already, starters and all.
        folder.install(built, out)
    for name in starters.keys() & kept.keys():  # A class will hand in work made from these starters.
        handouts.keep(course, name, starters[name], released=True)
    return [*warnings, *_doubts(executed, solved, is_shared=(jobs or 1) > 1)]


def _plan(names: Collection[str], kept: Mapping[str, str]) -> Iterator[str]:
    yield f"With solutions: {', '.join(name for name in names if name not in kept) or 'no lesson'}."
    reasons = dict.fromkeys(kept[name] for name in names if kept.get(name))
    for reason in reasons:
        yield f"Without, as {reason}: {', '.join(name for name in names if kept.get(name) == reason)}."
    if reasons:
        yield "To show a lesson's solutions all the same, add `--solutions NAME`."


def _doubts(executed: Mapping[str, NotebookNode], solved: Collection[str], is_shared: bool) -> Iterator[str]:
    for name, notebook in executed.items():
        if not is_shared and (run := run_of(notebook)) and run.is_busy:
            yield (
                f"{name}: {notes.busy(run)}, and its page says so. "
                "For timings worth publishing, make the site again when the machine is quiet."
            )
        for exercise, (score, points) in scores(notebook).items():
            if score != (points if name in solved else 0):
                kind = "solution" if name in solved else "starter"
                yield f"{name}: the {kind} of {exercise} scores {score:g} of {points:g}"
