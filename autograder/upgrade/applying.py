"""Carries out an upgrade, in an order that lets the next run finish one that was killed."""

from collections.abc import Collection
from contextlib import suppress

from autograder import kit, store
from autograder.build import handouts
from autograder.course import Course, CourseError
from autograder.upgrade import base
from autograder.upgrade.plan import Plan


def upgrade(course: Course, even_if_out: Collection[str] = ()) -> Plan:
    """A lesson that students have stays as it is, unless it is named: even a mended check changes marks."""
    try:
        old, new = base.load(course), kit.course_files()
        if not new:
            raise CourseError(f"The kit in {kit.folder()} has no lessons. Install it again.")
        for name in course.lessons():
            handouts.complete(course, name)
        out = {
            name for name in course.lessons() if any(kept.released for kept in handouts.kept(course, name))
        }
        plan = Plan(course, old, new, out - {*even_if_out, *base.begun(course)})
        for name in (*plan.writes, *plan.removals):
            if (path := course.root / name).exists():
                course.keep_copy(path)
        if plan.writes:
            base.announce(course, old, new, plan.writes)
        for name, data in plan.writes.items():
            path = (course.root / name).resolve()  # A link stays a link.
            store.write_whole(path, data, path.stat().st_mode & 0o777 if path.exists() else None)
        for name in plan.removals:
            (path := course.root / name).unlink()
            with suppress(OSError):
                path.parent.rmdir()
        base.save(course, plan.next_base)
    except OSError as error:
        raise CourseError(
            f"The upgrade stopped at {error.filename or course.root}: {error.strerror}. Nothing is lost. "
            "Mend that, and run `loopcraft upgrade` again."
        ) from None
    return plan
