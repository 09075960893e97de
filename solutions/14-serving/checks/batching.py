"""The server. It is played traces of arrivals, and the record of its steps is held to each promise."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from os.path import commonprefix
from textwrap import shorten
from typing import NamedTuple

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    FailingCase,
    Finding,
    Given,
    LessonPicture,
    Value,
    case,
    exercise,
)
from course_utils.render.markup import plural

from ..helpers.figures import timeline
from ..helpers.pieces import pages_for
from ..helpers.traffic import Arrival, Step, play
from .records import Record
from .toys import ToyModel, ToyPool, alone, toy_request

MOST_PASSING, ROWS_ALONE = 5, 8


class User(NamedTuple):
    step: int
    prompt: list[int]
    most: int
    cancel: int | None = None
    guesses: bool = False
    ends: bool = False  #: Whether its reply may come to an end token.

    def need(self, size: int) -> int:
        return pages_for(len(self.prompt) + self.most - 1, size)

    def common(self, other: "User", size: int) -> int:
        """Counts the pages that it can share once the other's prompt is published."""
        return len(commonprefix([self.prompt[:-1], other.prompt])) // size

    def __str__(self) -> str:
        words = f"arrives at step {self.step} with {plural(len(self.prompt), 'token')} and `most={self.most}`"
        words += ", guesses" * self.guesses + ", may end early" * self.ends
        return words + f", is cancelled at step {self.cancel}" * (self.cancel is not None)


def _users(given: Given) -> list[User]:
    return [User(*user) for user in given["users"]]


def _steps(answer: Answer, given: Given) -> Iterator[Step]:
    model, users = ToyModel(given["pages"], given["size"]), _users(given)
    trace = [Arrival(toy_request(u.prompt, u.most, u.guesses, u.ends), u.step, u.cancel) for u in users]
    enough = 2 + sum(max(user.step, user.cancel or 0) + len(user.prompt) + user.most for user in users)
    return islice(play(answer, model, ToyPool(model), given["budget"], trace), enough)


#: A finding's code, the words that complete "In step 3, ...", and advice.
Fault = tuple[str, str, str]


def _is_sentence_with(reason: str, *numbers: int) -> bool:
    """An error that has several arguments prints as a tuple."""
    has_words = len(re.findall(r"[^\W\d]+", reason)) > 1 and not re.fullmatch(r"\(.*,.*\)", reason)
    return has_words and {*map(str, numbers)} <= {*re.findall(r"\d+", reason)}


def _refusals(given: Given, users: list[User], now: int, step: Step) -> Iterator[Fault]:
    for number in (number for number, user in enumerate(users) if user.step == now):
        need, pages, reason = (
            users[number].need(given["size"]),
            given["pages"],
            dict(step.refused).get(number),
        )
        facts = f"request {number} needs {plural(need, 'page')}, the pool has {pages} in all, and `submit`"
        if need > pages and reason is None:
            yield "never-fits", f"{facts} accepts it", "It would wait for ever, so raise a `ValueError`."
        if need <= pages and reason is not None:
            yield (
                "refused",
                f"{facts} raises {shorten(reason, 60)!r}",
                "It needs `request.length` positions, and can wait.",
            )
        if reason is not None and not _is_sentence_with(reason, need, pages):
            yield (
                "no-reason",
                f"{facts} says only {shorten(reason, 60)!r}",
                "Give the error one string, which says in words what each of the two numbers is.",
            )


def _rows(given: Given, users: list[User], step: Step) -> Iterator[Fault]:
    budget, rows = given["budget"], step.rows
    if step.calls > 1 or (step.calls and not rows):
        words = f"the model is called {step.calls} times" if rows else "the model is called with no pieces"
        yield "calls", words, "Put all the pieces into one call, and make none if there is nothing to do."
    if rows > budget:
        advice = "Count every piece's tokens, guesses too, and read a long prompt in chunks."
        yield "over-budget", f"the model gets {rows} rows, and the budget is {budget}", advice
    if rows > sum(share.rows for share in step.shares):
        advice = "A request has one piece in a step, and none once it is cancelled or refused."
        yield "stray-piece", "the model gets a piece that no request in the server needs", advice
    for share in step.shares:
        name = f"request {share.request}"
        if share.rows and share.fed <= share.start:
            yield (
                "not-received",
                f"{name} has a piece, but gets no further",
                "Call `receive` for every piece.",
            )
        if share.replied and not share.gained:
            advice = "Keep a row for each reply that has begun, before prompts or guesses take the rest."
            yield "reply-stalls", f"the reply of {name} has begun, but gains no token", advice
        owed = min(budget, ROWS_ALONE, users[share.request].most - share.replied)
        if users[share.request].guesses and share.replied and len(step.shares) == 1 and rows < owed:
            words = f"{name} is alone and has a guess for {owed} rows, but gets {rows}"
            yield "no-guess", words, "`piece` guesses only in the rows that you offer beyond `unread`."


def _idle(given: Given, users: list[User], step: Step) -> Iterator[Fault]:
    budget, size, rows = given["budget"], given["size"], step.rows
    if rows >= budget:
        return
    spare = f"{budget - rows} of the {budget} rows are unused, though"
    for share in step.shares:
        if share.table and share.fed < len(users[share.request].prompt):
            yield "idle-rows", f"{spare} request {share.request} has more of its prompt to read", ""
    waiting = {share.request: users[share.request] for share in step.shares if not share.table}
    published = [users[share.request] for share in step.shares if share.replied]
    new = [u.need(size) - max((u.common(o, size) for o in published), default=0) for u in waiting.values()]
    if waiting and max(new) <= step.free:
        words = f"{spare} request {min(waiting)} waits, and the pool has room for it"
        advice = "Admit requests in every step, before the model runs, and as many as it takes."
        if max(user.need(size) for user in waiting.values()) > step.free:
            advice = "Shared pages need no room. Publish what has been read, and let `take` say what fits."
        elif not rows:
            advice = "Does it stay in the queue until it fits? Do you take just `request.length` positions?"
        yield "idle-rows", words, advice


def _pages(given: Given, step: Step) -> Iterator[Fault]:
    held = len({page for share in step.shares if not share.is_done for page in share.table})
    if (used := given["pages"] - step.free_after) != held:
        words = f"the pool ends with {plural(used, 'page')} in use, and the unfinished requests hold {held}"
        gone = [f"Request {share.request} is done" for share in step.shares if share.is_done]
        gone = [f"Request {number} is cancelled" for number in step.cancelled] + gone
        advice = f"{gone[0]}. Has its table been released?" if gone and used > held else ""
        yield "page-leak" if used > held else "freed-early", words, advice


class _History:
    """The promises that reach over several steps."""

    def __init__(self, users: list[User], size: int) -> None:
        self._users, self._size = users, size
        self._started, self._passed = set[int](), Counter[int]()
        self._readable: dict[int, list[int]] = {}  #: For each request, those that were replying as it came.

    def faults(self, step: Step) -> Iterator[Fault]:
        starting = {share.request for share in step.shares if share.rows} - self._started
        self._started |= starting
        for share in step.shares:
            number, user = share.request, self._users[share.request]
            if share.gained != alone(user.prompt, user.most)[share.replied :][: len(share.gained)]:
                advice = "Does each piece get its own logits? Are `table` and `fed` as the pool gave them?"
                yield "wrong-logits", f"request {number} gets other logits than it would get alone", advice
            self._passed[number] = (
                0 if share.rows else self._passed[number] + sum(n > number for n in starting)
            )
            if self._passed[number] > MOST_PASSING:
                words = (
                    f"{self._passed[number]} later requests have started while request {number} got no row"
                )
                yield (
                    "starved",
                    words,
                    "Small requests can keep coming for ever, so they must wait for a large one.",
                )
            replying = [other.request for other in step.shares if other.replied]
            self._readable.setdefault(number, replying)
            for other in self._readable[number] if number in starting else ():
                common = self._size * user.common(self._users[other], self._size)
                if other in replying and share.start < common:
                    words = f"request {number} starts at position {share.start}"
                    words += f", though it could share {common} positions with request {other}"
                    yield "not-shared", words, "Publish what has been read, and start from what `take` knows."


def _audit(given: Given, steps: list[Step]) -> Iterator[Finding]:
    users = _users(given)
    history = _History(users, given["size"])
    for now, step in enumerate(steps):
        faults = (
            _refusals(given, users, now, step),
            _rows(given, users, step),
            _idle(given, users, step),
            history.faults(step),
            _pages(given, step),
        )
        for code, words, advice in chain(*faults):
            yield Finding(code, f"In step {now}, {words}.", advice=advice)


def _unkept(attempt: Attempt) -> Iterator[Finding]:
    yield from _RECORD.first_fault(attempt)
    steps, users = _RECORD.read(attempt.artefact.value), _users(attempt.case.given)
    over = {share.request for step in steps for share in step.shares if share.is_done}
    over |= {number for step in steps for number in (*step.cancelled, *dict(step.refused))}
    if left := {*range(len(users))} - over:
        yield Finding("unfinished", f"Request {min(left)} never gets its whole reply.")


def _case(pages: int, size: int, budget: int, users: Sequence[User], label: str = "") -> Case:
    users = sorted(users, key=lambda user: user.step)
    story = "; ".join(f"request {number} {user}" for number, user in enumerate(users))
    story = story if len(users) < 5 else f"there are {len(users)} requests"
    label = (
        label or f"a budget of {plural(budget, 'row')} and {plural(pages, 'page')} of {size}, where {story}"
    )
    return case(label=label, pages=pages, size=size, budget=budget, users=[tuple(user) for user in users])


def _crowds(draw: Draw) -> Iterator[Case]:
    for budget in (4, 7, 1, 12, 3, 20) * 2:
        size, opening, users = int(draw.integers(2, 5)), draw.integers(100, size=10).tolist(), []
        for step in draw.integers(25, size=12).tolist():
            prompt = opening[: draw.choice([0, 8, 10])] + draw.integers(100, size=draw.integers(9)).tolist()
            cancel = step + int(draw.integers(9)) if draw.random() < 0.3 else None
            guesses, ends = (draw.random(2) < 0.35).tolist()
            users.append(User(step, prompt or [1], int(draw.integers(1, 10)), cancel, guesses, ends))
        yield _case(int(draw.integers(22, 70)) // size, size, budget, users, "a dozen random requests")


def _simpler(failing: Case) -> Iterator[Case]:
    pages, size, budget, _ = failing.given.values()
    users = _users(failing.given)
    for n in reversed(range(len(users)) if len(users) > 1 else ()):
        yield _case(pages, size, budget, users[:n] + users[n + 1 :])
    if first := users[0].step:
        earlier = [u._replace(step=u.step - first, cancel=u.cancel and u.cancel - first) for u in users]
        yield _case(pages, size, budget, earlier)
    for n, user in enumerate(users if len(users) < 5 else ()):
        changes = {"cancel": None, "guesses": False, "ends": False, "most": max(1, user.most - 1)}
        changes["prompt"] = user.prompt[:-1] or user.prompt
        for simpler in (user._replace(**{field: value}) for field, value in changes.items()):
            if simpler != user:
                yield _case(pages, size, budget, [*users[:n], simpler, *users[n + 1 :]])


def _the_timeline(failing: FailingCase) -> Iterator[LessonPicture]:
    for steps in filter(None, (_RECORD.until_the_fault(failing.given, data) for data in failing.got)):
        yield LessonPicture("Your server, up to the step that goes wrong", timeline(steps).html)


_RECORD = Record(Step, _audit)


@exercise(
    Value(lambda answer, given: _RECORD.kept(given, _steps(answer, given))),
    secret_cases=_crowds,
    requires=lambda attempt: islice(_unkept(attempt), 1),
    smaller=_simpler,
    pictures=_the_timeline,
)
def batching_server(draw: Draw) -> Iterator[Case]:
    def tokens(count: int) -> list[int]:
        return draw.integers(100, size=count).tolist()

    opening = tokens(6)
    for label, (pages, budget, *users) in {
        "one request": (8, 8, User(1, tokens(3), 4)),
        "a long prompt beside a reply": (20, 4, User(0, tokens(2), 9), User(1, tokens(14), 3)),
        "a full pool": (6, 8, *(User(0, tokens(4), 4) for _ in range(3))),
        "a request that never fits": (
            4,
            8,
            User(0, tokens(8), 4),
            User(0, tokens(5), 4),
            User(1, tokens(6), 4),
        ),
        "cancelling": (4, 3, *(User(0, tokens(5), 3, cancel) for cancel in (1, 0, 4, 9, 5, None))),
        "a shared prefix": (20, 5, *(User(step, opening + tokens(2), 9) for step in (0, 0, 3))),
        "room only by sharing": (9, 8, *(User(step, opening + tokens(2), 4) for step in (0, 1))),
        "a lone request that guesses": (9, 12, User(0, tokens(3), 12, None, True)),
        "guesses": (30, 3, *(User(step, tokens(3), 12, None, True) for step in (0, 4, 4))),
        "more replies than rows": (40, 3, *(User(0, tokens(1), 4) for _ in range(8))),
        "a user for every row": (70, 64, *(User(0, tokens(1), 2) for _ in range(64))),
        "small requests and a large one": (
            8,
            8,
            User(2, tokens(14), 2),
            *(User(n, tokens(1), 4) for n in range(16)),
        ),
        "short prompts and a long one": (
            90,
            3,
            User(0, tokens(12), 2),
            *(User(n, tokens(3), 1) for n in range(16)),
        ),
    }.items():
        yield _case(pages, 2, budget, users, label)
    yield from _crowds(draw)
