"""What a student was given: which releases, which exercises, and which checks may judge each answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from autograder.build import checks, handouts, recovery
from autograder.build.assignment import Lesson
from autograder.build.handouts import Handout
from autograder.build.stamp import content_digest
from autograder.build.versions import Change, Edition, Version, change, counterpart
from autograder.course import Course
from course_utils.grading.cell_roles import Layout, lay_out
from course_utils.grading.find_notebook import Submission, all_closest
from course_utils.grading.reading import Cell, began_as
from course_utils.settings import Settings


@dataclass(frozen=True, eq=False)
class KeptBuild:
    lesson: Lesson
    handout: Handout

    @cached_property
    def digest(self) -> str:
        return content_digest(self.lesson.starter)

    @cached_property
    def versions(self) -> list[Version]:
        return self.handout.versions(self.lesson.name)

    def settings(self, today: Settings) -> Settings:
        return Settings.model_validate(today.model_dump(exclude_unset=True) | self.handout.settings)


@dataclass(frozen=True)
class Way:
    """The checks that judge an answer, and the exercise's id among them."""

    version: Version
    id: str
    helpers: Edition | None = None  #: Whose helpers and data take the place of the version's own.
    spare: "Way | None" = None

    @property
    def files(self) -> dict[str, bytes]:
        own = self.version.edition.files
        if not self.helpers:
            return own
        # A helpers.py may have become a package, or the reverse.
        return {n: data for n, data in own.items() if not n.startswith("helpers")} | self.helpers.given


@dataclass
class Builds:
    """A lesson's kept builds, the newest first. `now` goes with the `current` one."""

    current: KeptBuild
    others: list[KeptBuild]
    now: Version
    _ways: dict[tuple[KeptBuild, str], list[Way]] = field(default_factory=dict)

    @classmethod
    def of(cls, course: Course, built: Lesson) -> "Builds":
        name = built.name
        kept = handouts.find(course, name, built.starter)
        current = KeptBuild(
            built, replace(kept, settings=Handout.of(course, name, built.starter, True).settings)
        )
        others = [
            KeptBuild(Lesson(name, handout.starter), handout) for handout in handouts.kept(course, name)
        ]
        edition = Edition.of(checks.files(course, name), recovery.built_solution(course, name))
        if not edition.solutions and kept.editions:  # As on Gradescope, which gets no solutions.
            edition = replace(edition, solutions=kept.editions[-1].solutions)
        now = Version(built, current.handout.settings, edition, kept.reworded)
        return cls(current, [build for build in others if build.digest != current.digest], now)

    @property
    def all(self) -> list[KeptBuild]:
        return [self.current, *self.others]

    @cached_property
    def allowed(self) -> list[KeptBuild]:
        """The builds that may judge. With any, the kit's published solution would pass in another course."""
        settings = [b.handout.settings for b in self.all if b.handout.released or b is self.current]
        return [
            build
            for build in self.all
            if (build is self.current or build.handout.released or build.versions)
            and build.handout.settings in settings
        ]

    def closest(self, cells: list[Cell], among: list[KeptBuild]) -> list[KeptBuild]:
        """The builds that fit these cells best. If some of them were released, only those count."""
        found = all_closest(cells, [build.lesson for build in among])
        alike = [build for build in among if any(build.lesson is lesson for lesson in found)]
        return [build for build in alike if build.handout.released] or alike

    def had(self, cells: list[Cell], began_as: str) -> list[KeptBuild]:
        """The releases that the notebook has been through, the newest first.

        A false `began_as` gains no more than handing in that release's own notebook would.
        """
        latest = self.closest(cells, self.allowed)
        first = [b for b in self.allowed if b.digest == began_as]
        if set(first) & set(latest):
            latest = first
        if any(build.handout.merges for build in latest):
            first += [build for build in self.allowed if build.handout.merges]
        end = max(build.handout.kept for build in latest)
        start = min(build.handout.kept for build in (*first, *latest))
        between = [b for b in self.allowed if b.handout.released and start <= b.handout.kept <= end]
        earlier = sorted({*between, *first}, key=lambda build: build.handout.kept, reverse=True)
        return list(dict.fromkeys([*latest, *(b for b in earlier if b.handout.released or b.versions)]))

    def ways(self, build: KeptBuild, key: str) -> list[Way]:
        """The ways to judge an exercise of this build, with today's first. The best mark counts."""
        if (build, key) not in self._ways:
            self._ways[build, key] = list(self._find_ways(build, key))
        return self._ways[build, key]

    def _find_ways(self, build: KeptBuild, key: str) -> Iterator[Way]:
        today = counterpart(key, build.lesson, self.current.lesson)
        if not build.versions:
            yield from [Way(self.now, today)] if today else []
            return
        first = last = Way(build.versions[0], key)
        later = [v for b in self.all for v in b.versions if v.edition.kept > first.version.edition.kept]
        # A mend still counts when the question has been replaced since.
        for version in [*sorted(later, key=lambda version: version.edition.kept), self.now]:
            found = change(last.id, last.version, version)
            if found is Change.NONE:
                last = Way(version, counterpart(last.id, last.version.release, version.release) or "")
        if found is Change.UNSURE and today:
            yield from self._with_helpers(Way(self.now, today), build, key)
        yield from self._with_helpers(last, build, key)
        # The solution may have been changed first, and the text only after a grading.
        solutions = [way.version.edition.solutions.get(way.id) for way in (first, last)]
        if found is not Change.NONE and solutions[0] != solutions[1]:
            yield first

    @staticmethod
    def _with_helpers(way: Way, build: KeptBuild, key: str) -> Iterator[Way]:
        """Yields this way with the student's helpers too, since an answer may rely on them as they were."""
        seen: list[Edition] = [way.version.edition]
        for theirs in reversed(build.versions):
            if not any(edition.extends(theirs.edition) for edition in seen):
                seen.append(theirs.edition)
                yield replace(way, helpers=theirs.edition, spare=Way(theirs, key))
        yield way


class Given:
    """What one student was asked. `lesson` has all that anybody is graded on."""

    def __init__(self, submission: Submission, builds: Builds, lesson: Lesson) -> None:
        self.submission, self.builds, self.lesson = submission, builds, lesson
        # Reading the file again is of use only where there is more than one release.
        began = began_as(submission.path.read_bytes()) if submission.path and builds.allowed[1:] else ""
        self.releases = builds.had(submission.cells, began)
        alike = builds.closest(submission.cells, builds.all)
        self.made_from = self.releases[0] if self.releases[0] in alike else alike[0]
        self._layouts = {self.releases[0]: lay_out(submission.cells, self.made_from.lesson)}
        self.layout = self._layouts[self.releases[0]]
        #: For each exercise and question that counts, the ways to judge it. A written one has none.
        self.ways: dict[str, list[tuple[KeptBuild, Way]]] = {}
        self._askers: dict[str, KeptBuild] = {}
        for build in self.releases:
            for key in build.lesson.all_points:
                if build is self.releases[0] or self.layout_for(build).is_answered(key):
                    self._count(build, key)
        # A merge by line may have brought in only some of a later release.
        claimed = {cell.grade_id for cell in submission.cells}
        for key in builds.current.lesson.all_points:
            if key in claimed and key not in self.ways and not self._known_as(builds.current, key):
                self._count(builds.current, key)

    def layout_for(self, build: KeptBuild) -> Layout:
        if build not in self._layouts:
            self._layouts[build] = lay_out(self.submission.cells, build.lesson)
        return self._layouts[build]

    @property
    def asked(self) -> list[str]:
        return list(self.ways)

    @property
    def lacking(self) -> list[str]:
        """What counts, though the notebook was made from a build that lacks it."""
        own = self.made_from.lesson.graded
        return [key for key in self.releases[0].lesson.all_points if key in self.ways and key not in own]

    @property
    def spared(self) -> list[str]:
        """What the lesson has now, and this student was never given."""
        current = self.builds.current
        return [key for key in current.lesson.all_points if not self._known_as(current, key)]

    @property
    def uncertain(self) -> tuple[str, ...]:
        build, now = self.releases[0], self.builds.now
        if build.versions or build is self.builds.current or not now.edition.files:
            return ()
        theirs = Version(build.lesson, build.handout.settings, Edition.of({}))
        return tuple(key for key in build.lesson.answers if change(key, theirs, now) is not Change.NONE)

    def _known_as(self, build: KeptBuild, key: str) -> str | None:
        """The id under which this exercise or question already counts."""
        names = (n for n, asker in self._askers.items() if counterpart(key, build.lesson, asker.lesson) == n)
        return next(names, None)

    def _count(self, build: KeptBuild, key: str) -> None:
        name, is_written = self._known_as(build, key) or key, key in build.lesson.questions
        ways = [] if is_written else [(build, way) for way in self.builds.ways(build, key)]
        if name not in (self.lesson.questions if is_written else self.lesson.answers):
            return  # It is omitted.
        if name not in self.ways and (ways or is_written):
            self.ways[name], self._askers[name] = [], build
            if build is not self.releases[0] and (at := self.layout_for(build).places.get(key)) is not None:
                self.layout = replace(self.layout, places={name: at} | self.layout.places)
        # Today's checks need no second try, unless the settings differ.
        tried = [(way, other.handout.settings) for other, way in self.ways.get(name, ())]
        for entry in ways:
            if (entry[1], build.handout.settings) not in tried:
                self.ways[name].append(entry)
