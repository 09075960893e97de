"""Decides which statements of a notebook run, and at which point each answer is judged.

The student's own code and the setup cells run in order. Of the lesson's demonstrations, only those statements
run that register a function or that the other code depends on.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from course_utils.grading.cell_roles import Code
from course_utils.grading.helper_files import scripts
from course_utils.grading.reading import Refused
from course_utils.grading.statements import Statement, parse

MOST_STATEMENTS = 2000
_MOST_EARLIER_TRIES = 3


@dataclass(frozen=True)
class Step:
    cell: int  #: Index among the job's cells.
    code: Code
    statement: Statement

    @property
    def is_demonstration(self) -> bool:
        return self.code.role == "demonstration"

    @property
    def is_students(self) -> bool:
        return self.code.role == "student"


@dataclass(frozen=True)
class Stop:
    """Where an answer is judged: after the first `position` steps."""

    position: int
    names: frozenset[str]  #: The answer's own, and all that it may use.
    changes_later: bool  #: Whether the student's code further down changes any of these.
    answer: str = ""  #: The function's name.
    sources: frozenset[int] = frozenset()  #: The steps that make those names.
    steps: frozenset[int] = frozenset()  #: With those that register, and those whose effects can't be told.
    asks: bool = False  #: Whether one of the sources asks how a check went.
    #: Cells are not always run in the order in which they stand. So here, a name may come from below its
    #: use, and a statement that raised runs again.
    any_order: bool = False


class Plan:
    """A notebook's steps and stops. `answers` names each exercise's function; `files` is code beside it."""

    def __init__(
        self, cells: Sequence[Code], answers: dict[str, str], files: Mapping[str, str] | None = None
    ) -> None:
        steps = [
            Step(number, code, statement)
            for number, code in enumerate(cells)
            for statement in parse(code.source).statements
        ]
        if len(steps) > MOST_STATEMENTS:
            raise Refused(f"The notebook has {len(steps)} statements; the limit is {MOST_STATEMENTS}.")
        self.steps = list(_with_calls(_with_files(step, files or {}) for step in steps))
        self._binders: dict[str, list[int]] = defaultdict(list)
        self._changers: dict[str, list[int]] = defaultdict(list)
        for at, step in enumerate(self.steps):
            for name in step.statement.binds:
                self._binders[name].append(at)
            for name in step.statement.stores | step.statement.touches:
                self._changers[name].append(at)
        self._unseen = [
            at
            for at, step in enumerate(self.steps)
            if step.statement.registers or (step.statement.opaque and step.is_students)
        ]

        self.stops = {exercise: self._first(exercise, name) for exercise, name in answers.items()}
        #: Where else to try an answer that did not pass at its stop.
        self.retries = {exercise: self._retries(exercise, stop) for exercise, stop in self.stops.items()}
        self.needed: set[int] = set().union(*(stop.steps for stop in self.stops.values()))
        for at, step in enumerate(self.steps):
            if not step.is_demonstration and not step.statement.checks:
                self.needed |= self._closure([at], at)
        every = [*self.stops.values(), *(stop for stops in self.retries.values() for stop in stops)]
        #: The steps that a mark may depend on. Any other is an experiment, and is the first to be left out.
        self.essential: set[int] = set().union(*(stop.steps for stop in every))
        self._answers = {stop.answer for stop in every}
        self.asks = any(self.steps[at].statement.asks for at in self.essential)

    def wanted_from(self, at: int) -> set[str]:
        """The names that a mark may need from this step, without those that only the step itself uses."""
        wanted = set(self._answers)
        for other in self.essential - {at}:
            statement = self.steps[other].statement
            wanted |= statement.uses_later | statement.uses
        return wanted

    def _checks(self, exercise: str) -> list[int]:
        return [at for at, step in enumerate(self.steps) if step.statement.checks == exercise]

    def _end_of_cell(self, at: int) -> int:
        return 1 + max(other for other, step in enumerate(self.steps) if step.cell == self.steps[at].cell)

    def _own_binders(self, name: str) -> list[int]:
        return [at for at in self._binders[name] if not self.steps[at].is_demonstration]

    def _first(self, exercise: str, name: str) -> Stop:
        binders, checks = self._own_binders(name), self._checks(exercise)
        if binders and checks and checks[-1] > binders[0]:
            position = checks[-1]
        elif binders:
            defined = [at for at in binders if self.steps[at].statement.defines] or binders
            position = self._end_of_cell(defined[-1])
        else:
            position = len(self.steps)
        stop = self._stop(name, position)
        strings = frozenset().union(*(self.steps[at].statement.strings for at in stop.sources))
        changes_later = any(
            (s.binds | s.stores) & stop.names or (s.registers and s.strings & strings) or s.opaque
            for s in (step.statement for step in self.steps[position:] if step.is_students)
        )
        at_end = self._stop(name, len(self.steps)).sources
        changes_later |= any(at >= position and self.steps[at].is_students for at in at_end)
        return replace(stop, changes_later=changes_later)

    def _retries(self, exercise: str, first: Stop) -> list[Stop]:
        """Each place at which a check in the notebook may have passed."""
        name, stops = first.answer, [first] if first.asks else []
        last = self._stop(name, len(self.steps), any_order=True)
        is_disordered = self._stop(name, first.position, any_order=True).sources != first.sources
        if first.changes_later or is_disordered:
            stops.append(last)
        checks = self._checks(exercise)
        places = [
            (self.steps[at].statement.checked if self.steps[at].is_students else name, at) for at in checks
        ]
        if first.position not in checks:  # The check is gone, and stood under the first definition.
            places += [(name, self._end_of_cell(at)) for at in self._own_binders(name)[:1]]
        known, earlier = [(name, first.steps)], list[Stop]()
        for function, position in reversed(places):
            if (
                len(earlier) < _MOST_EARLIER_TRIES
                and (stop := self._stop(function or name, position)).sources
            ):
                earlier += [stop] if (stop.answer, stop.steps) not in known else []
                known.append((stop.answer, stop.steps))
        return stops + earlier

    def _stop(self, name: str, position: int, any_order: bool = False) -> Stop:
        sources = self._closure(self._sources(name, position, any_order), position, any_order)
        used = [self.steps[at].statement for at in sources]
        names = frozenset({name}).union(*(s.uses | s.uses_later for s in used))
        steps = sources | self._closure([at for at in self._unseen if at < position], position)
        asks = any(self.steps[at].statement.asks for at in steps)
        return Stop(position, names, False, name, frozenset(sources), frozenset(steps), asks, any_order)

    def _sources(self, name: str, position: int, any_order: bool = False) -> list[int]:
        """The steps that make `name` what it is at this position."""
        binders = self._binders[name]
        if not (count := bisect_left(binders, position)):
            return self._sources(name, self._end_of_cell(binders[0])) if binders and any_order else []
        first = count - 1
        while first and self.steps[binders[first]].statement.conditional:
            first -= 1
        # Every demonstration calls methods of `np` or `weights`, and none changes them that way.
        binder = self.steps[binders[first]]
        mutable = binder.code.role != "setup" and not binder.statement.defines
        changers = (at for at in self._changers[name] if binders[first] < at < position)
        return [
            *binders[first:count],
            *(at for at in changers if mutable or name in self.steps[at].statement.stores),
        ]

    def _closure(self, roots: list[int], called_at: int, any_order: bool = False) -> set[int]:
        """`roots` and all that they need, if their functions are called at this position."""
        found, waiting = set(roots), list(roots)
        while waiting:
            statement = self.steps[at := waiting.pop()].statement
            now = statement.uses if statement.defines else statement.uses | statement.uses_later
            wanted = [(name, at) for name in now]
            if at != called_at:
                wanted += [(name, called_at) for name in statement.uses_later]
            for source in {source for pair in wanted for source in self._sources(*pair, any_order)} - found:
                found.add(source)
                waiting.append(source)
        return found


def _with_files(step: Step, files: Mapping[str, str]) -> Step:
    """`%run` and `exec` define what their file defines, and may need what it leaves undefined."""
    own = step.statement
    words = set(re.findall(r"[\w-]+", " ".join(own.strings))) if own.runs_file else set()
    sources = (s for name, text in files.items() if PurePath(name).stem in words for s in scripts(name, text))
    if not (inner := [statement for source in sources for statement in parse(source).statements]):
        return step
    binds = frozenset().union(*(s.binds for s in inner))
    free = frozenset().union(*(s.uses | s.uses_later for s in inner)) - binds
    statement = replace(own, binds=own.binds | binds, uses_later=own.uses_later | free, conditional=True)
    return replace(step, statement=statement)


def _with_calls(steps: Iterable[Step]) -> Iterator[Step]:
    """A statement of the student's does whatever the functions of theirs that it names may do."""
    functions: dict[str, Statement] = {}
    for step in steps:
        own = step.statement
        called, waiting = {}, list(own.uses if step.is_students and not own.checks else ())
        while waiting:
            if (name := waiting.pop()) in functions and name not in called:
                called[name] = functions[name]
                waiting += functions[name].uses_later
        if effects := [function.effects for function in called.values()]:
            binds = frozenset().union(*(effect.binds for effect in effects))
            own = replace(
                own,
                binds=own.binds | binds,
                conditional=own.conditional or bool(binds),
                touches=own.touches.union(*(effect.changes for effect in effects)),
                opaque=own.opaque or any(effect.opaque for effect in effects),
            )
        if step.is_students and own.uses_later:
            functions |= dict.fromkeys(step.statement.binds, own)
        yield replace(step, statement=own)
