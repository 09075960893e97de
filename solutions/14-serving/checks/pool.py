"""The pool of pages. The audit follows what each page holds, so it takes any choice of pages that is safe."""

from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from course_utils.authoring import (
    Answer,
    Case,
    Draw,
    FailingCase,
    Finding,
    Given,
    LessonPicture,
    Value,
    Wrong,
    case,
    exercise,
)
from course_utils.render import markup as m

from ..helpers.figures import block_tables
from ..helpers.pieces import pages_for
from .records import Record

#: A method's name, a request's name, its prompt or the tokens to publish, and the length to take.
Call = tuple[str, str, list[int], int]
_FORGET = "Forget what a page holds when it is freed."


@dataclass(frozen=True)
class Called:
    number: int  #: Its place among the case's calls.
    table: list[int] | None
    known: int
    free: int


def _is_taken(result: Any) -> bool:
    is_pair = isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Integral)
    return is_pair and hasattr(result[0], "__len__") and all(isinstance(p, Integral) for p in result[0])


def _calls(answer: Answer, given: Given) -> Iterator[Called]:
    pool, tables = answer(given["pages"], given["size"]), dict[str, Any]()
    for number, (method, name, tokens, length) in enumerate(given["calls"]):
        table, known = None, 0
        if method == "take":
            if (result := pool.take(list(tokens), length)) is not None:
                if not _is_taken(result):
                    message = f"`take` returns {result!r:.60}. It should return `(table, known)`, or `None`."
                    raise Wrong(Finding("wrong-result", message))
                tables[name], table, known = result[0], [int(page) for page in result[0]], int(result[1])
        elif name not in tables:
            continue
        elif method == "publish":
            pool.publish(list(tokens), tables[name])
        else:
            pool.release(tables.pop(name))
        if not isinstance(free := pool.free(), Integral):
            raise Wrong(Finding("wrong-result", f"`free()` returns {free!r:.60}, and not a number of pages."))
        yield Called(number, table, known, int(free))


def _spelt(call: Call) -> str:
    method, name, tokens, length = call
    return {"take": f"{name} = take({tokens}, {length})", "publish": f"publish({tokens}, {name})"}.get(
        method, f"release({name})"
    )


class _Pages:
    """What is known of the pages, from the calls alone."""

    def __init__(self, count: int, size: int) -> None:
        self.count, self.size = count, size
        self.tables: dict[str, list[int]] = {}
        self.text: dict[int, list[int]] = {}  #: For a published page, all the tokens up to its end.
        self.homes: dict[tuple[int, ...], set[int]] = {}  #: Each page in which a text was ever published.

    def held(self) -> set[int]:
        return {page for table in self.tables.values() for page in table}

    def owed(self, prompt: list[int]) -> int:
        """Counts the leading pages that any pool must share. A text that has had two homes need not be."""
        for n in range((len(prompt) - 1) // self.size):
            text = prompt[: (n + 1) * self.size]
            home, *others = self.homes.get(tuple(text), [None])
            if others or home not in self.held() or self.text.get(home) != text:
                return n
        return (len(prompt) - 1) // self.size

    def _why_shared(self, page: int, text: list[int]) -> str:
        if page in self.homes.get(tuple(text), ()):
            return f"It held this prompt's tokens once, and has been reused. {_FORGET}"
        if self.text.get(page, [])[-self.size :] == text[-self.size :]:
            return "Its own tokens agree, but not all those before them. A key must stand for those too."
        return "A page serves from `publish` until it is reused, and after the same tokens only."

    def faults(self, prompt: list[int], length: int, got: Called) -> Iterator[tuple[str, str, str]]:
        need, owed, held, table = pages_for(length, self.size), self.owed(prompt), self.held(), got.table
        if table is None:
            if need - owed <= (free := self.count - len(held)):
                words = f"gives `None`, though it needs {m.plural(need - owed, 'new page')}, with {free} free"
                yield "refused", words, "Shared pages need no room." * bool(owed)
            return
        shared, rest = divmod(got.known, self.size)
        if len(table) != need or not {*table} <= {*range(self.count)}:
            words = f"gives {table}, and needs {m.plural(need, 'page')} below {self.count}"
            yield "wrong-table", words, "Round up. If there are too few pages, take none and give `None`."
        if rest or not 0 <= got.known < len(prompt):
            words = f"says that {got.known} of the prompt's {len(prompt)} positions are known"
            yield (
                "wrong-known",
                words,
                "Count the positions of full pages, and leave the last token to be read.",
            )
        for n, page in enumerate(table):
            if n < shared and self.text.get(page) != prompt[: (n + 1) * self.size]:
                words = f"shares page {page}, which holds " + (
                    f"the end of {self.text[page]}" if page in self.text else "nothing that is published"
                )
                yield "wrong-share", words, self._why_shared(page, prompt[: (n + 1) * self.size])
            if n >= shared and page in table[:n]:
                advice = "Take a page out of the free ones as soon as it goes into a table."
                if page in table[:shared]:
                    advice = _FORGET if page not in held else "A page that you share is not free."
                yield "page-twice", f"gives {table}, which has page {page} twice", advice
            if n >= shared and page in held:
                words = f"gives page {page} to be written into, while another request holds it"
                yield (
                    "page-in-use",
                    words,
                    "A shared page counts in `known`, and is free once nobody holds it.",
                )
        if shared < owed:
            yield "not-shared", f"shares {m.plural(shared, 'page')}, and could share {owed}", ""

    def follow(self, call: Call, got: Called) -> None:
        method, name, tokens, _ = call
        if got.table is not None:
            self.tables[name] = got.table
            self.text = {
                p: text for p, text in self.text.items() if p not in got.table[got.known // self.size :]
            }
        elif method == "publish":
            for n, page in enumerate(self.tables[name][: len(tokens) // self.size]):
                self.text[page] = tokens[: (n + 1) * self.size]
                self.homes.setdefault(tuple(self.text[page]), set()).add(page)
        elif method == "release":
            del self.tables[name]


def _audit(given: Given, record: list[Called]) -> Iterator[Finding]:
    pages = _Pages(given["pages"], given["size"])
    for got in record:
        call = given["calls"][got.number]
        for code, words, advice in pages.faults(call[2], call[3], got) if call[0] == "take" else ():
            yield Finding(code, f"`{_spelt(call)}` {words}.", advice=advice)
        is_revived = {*(got.table or [])[: got.known // pages.size]} - pages.held()
        pages.follow(call, got)
        if got.free != (free := pages.count - len(pages.held())):
            message = f"After `{_spelt(call)}`, `free()` is {got.free}, and should be {free}."
            advice = "A page is free exactly when no table holds it."
            if call[0] == "take" and not got.table:
                advice = "A `take` that fails must change nothing."
            elif is_revived:
                advice = f"It shares a page that was free. {_FORGET}"
            yield Finding("page-leak" if got.free < free else "freed-early", message, advice=advice)


def _case(pages: int, size: int, calls: list[Call], label: str = "") -> Case:
    label = label or f"`PagePool({pages}, {size})` and these calls: `{'; '.join(map(_spelt, calls))}`"
    return case(label=label, pages=pages, size=size, calls=calls)


def _crowds(draw: Draw) -> Iterator[Case]:
    """Prompts that often begin alike, and often have a page alike after different beginnings."""
    for size in (2, 3, 1, 4) * 8:
        parts, calls, prompts = draw.integers(1, 10, (2, size)).tolist(), list[Call](), dict[str, list[int]]()
        for name in "abcdefghijkl":
            prompt = [token for part in draw.integers(2, size=4) for token in parts[part]]
            prompt = prompts[name] = prompt[: draw.integers(size, 4 * size + 1)]
            calls.append(("take", name, prompt, len(prompt) + int(draw.integers(size + 1))))
            for other in map(str, draw.permutation(list(prompts))):
                if (chance := draw.random()) < 0.5:
                    calls.append(("publish", other, prompts[other][: draw.integers(1, 6 * size)], 0))
                elif chance > 0.75:
                    calls.append(("release", other, [], 0))
                    del prompts[other]
        yield _case(int(draw.integers(6, 14)), size, calls, "a dozen random requests")


def _fewer_calls(failing: Case) -> Iterator[Case]:
    pages, size, calls = failing.given.values()
    for name in sorted({call[1] for call in calls}, reverse=True):
        yield _case(pages, size, [call for call in calls if call[1] != name])
    for number in reversed(range(len(calls))):
        yield _case(pages, size, calls[:number] + calls[number + 1 :])


def _the_tables(failing: FailingCase) -> Iterator[LessonPicture]:
    for data in failing.got:
        pages, rows = _Pages(failing.given["pages"], failing.given["size"]), []
        for got in _RECORD.until_the_fault(failing.given, data):
            pages.follow(call := failing.given["calls"][got.number], got)
            result = str(got.table and (got.table, got.known)) * (call[0] == "take")
            rows.append((m.mono(_spelt(call)), m.mono(result), got.free))
        calls = m.table(("call", "your result", "free()"), rows)
        yield LessonPicture("Your pool", m.root(calls, block_tables(pages.tables, pages.count).html))


_RECORD = Record(Called, _audit)
page_pool = exercise(
    Value(lambda answer, given: _RECORD.kept(given, _calls(answer, given))),
    cases=_crowds,
    secret_cases=_crowds,
    requires=_RECORD.first_fault,
    smaller=_fewer_calls,
    pictures=_the_tables,
)
