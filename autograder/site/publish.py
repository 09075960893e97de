"""Makes the site, and puts it into a folder, where it removes only the files of an earlier site."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nbformat import NotebookNode

from autograder.build import bundle, guard, handouts, needed, sync
from autograder.build.needed import PAGES
from autograder.build.release import starter_notebook
from autograder.build.sync import solution_notebooks
from autograder.course import Course, CourseError
from autograder.site import front, page, project
from autograder.site.execute import browser_files, execute_all, run_of, scores
from autograder.site.withheld import withheld
from autograder.store import replace_file
from course_utils.files import write_whole

MANIFEST = ".loopcraft-site"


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
    check_usable(out)
    sync.refuse_conflicts([course.root / PAGES])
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
        laid_out, built = Path(scratch, "project"), Path(scratch, "html")
        pad, lacks = front.pad(course, built)
        project.lay_out(course, notebooks | executed, starters, laid_out, solved, pad)
        packing = pool.submit(bundle.packed, course, sources)
        warnings = project.build(laid_out, built)
        archive = packing.result()
        for name, notebook in executed.items():
            for file, data in browser_files(notebook).items():
                write_whole(built / course.starter(name).parent.relative_to(course.root) / file, data)
        if kept:
            pages = {(out / path.relative_to(built)): path for path in built.rglob("*") if path.is_file()}
            pages = {path: path for path in strangers(out)} | pages
            files = ((str(place), path.read_bytes()) for place, path in sorted(pages.items()))
            shown = set(course.lessons()) - kept.keys()
            guard.search(course, files, "The site was not written", sources, shown=shown)
        (built / page.ZIP).write_bytes(archive)  # Only now, since it has had a search of its own.
        install(built, out)
    for name in starters.keys() & kept.keys():  # A class will hand in work made from these starters.
        handouts.keep(course, name, starters[name], released=True)
    return [*warnings, *lacks, *_doubts(executed, solved, is_shared=(jobs or 1) > 1)]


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
                f"{name}: {page.busy(run)}, and its page says so. "
                "For timings worth publishing, make the site again when the machine is quiet."
            )
        for exercise, (score, points) in scores(notebook).items():
            if score != (points if name in solved else 0):
                kind = "solution" if name in solved else "starter"
                yield f"{name}: the {kind} of {exercise} scores {score:g} of {points:g}"


def check_usable(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise CourseError(f"{out} is a file. Give --out a folder.")
    # A fresh checkout of a pages branch holds only hidden files, such as .git.
    if not (out / MANIFEST).is_file() and any(not path.name.startswith(".") for path in out.glob("*")):
        raise CourseError(
            f"{out} holds files and is not a Loopcraft site, so it was left alone. "
            "Give --out a new or empty folder."
        )


def strangers(out: Path) -> list[Path]:
    """Lists the files that somebody has added to a site, which are published with it."""
    ours = {out / name for name in _listed(out)}
    tops = [path for path in out.glob("*") if not path.name.startswith(".")]
    paths = (path for top in tops for path in (top, *top.rglob("*")))
    return sorted(path for path in paths if path.is_file() and path not in ours)


def _listed(out: Path) -> list[str]:
    manifest = out / MANIFEST
    return manifest.read_text(encoding="utf-8", errors="replace").splitlines() if manifest.exists() else []


def install(built: Path, out: Path) -> None:
    check_usable(out)
    manifest = out / MANIFEST
    new = sorted(path.relative_to(built).as_posix() for path in built.rglob("*") if path.is_file())
    try:
        old = _listed(out)
        # Both lists first: a run that is cut short must leave no page with solutions unaccounted for.
        replace_file(manifest, "\n".join(sorted({*old, *new})).encode())
        for name in set(old) - set(new):
            _remove(out.resolve(), name)
        for name in new:
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(built / name, out / name)
        replace_file(manifest, "\n".join(new).encode())
    except OSError as error:
        raise CourseError(f"Cannot write {error.filename or out}: {error.strerror}.") from None


def _remove(out: Path, name: str) -> None:
    path = (out / name).resolve()
    if not path.is_relative_to(out) or not path.is_file():
        return
    path.unlink()
    with contextlib.suppress(OSError):  # Stops at the first folder that still holds something.
        for parent in path.parents[: len(path.relative_to(out).parts) - 1]:
            parent.rmdir()
