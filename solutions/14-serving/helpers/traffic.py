"""Plays a trace of arrivals to a server, and records what happens in each step."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from .pieces import Model, Piece
from .requests import Request


class Arrival(NamedTuple):
    """A request is submitted just before the step `step`, and cancelled just before the step `cancel`."""

    request: Request
    step: int = 0
    cancel: int | None = None


@dataclass(frozen=True)
class Share:
    """What one step did for one request that was in the server."""

    request: int  #: Its place in the trace.
    start: int  #: The position of its first row.
    rows: int
    fed: int  #: How many of its tokens the cache held afterwards.
    replied: int  #: How long its reply was before.
    gained: list[int]
    table: list[int]
    is_done: bool


@dataclass(frozen=True)
class Step:
    """`rows` and `free` are as the model was called, and `free_after` is as the step ended."""

    shares: list[Share]
    refused: list[tuple[int, str]]  #: Each request that `submit` turned down, with its reason.
    cancelled: list[int]
    calls: int
    rows: int
    budget: int
    free: int
    free_after: int
    pages: int
    seconds: float


class _Watched:
    """Stands for a model, and notes each call's pieces and how many pages were free."""

    def __init__(self, model: Model, pool: Any) -> None:
        self._model, self._pool = model, pool
        self.calls: list[tuple[list[Piece], int]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def step(self, pieces: Sequence[Piece]) -> list[np.ndarray]:
        self.calls.append((list(pieces), self._pool.free()))
        return self._model.step(self.calls[-1][0])


def play(
    make_server: Callable[..., Any], model: Model, pool: Any, budget: int, trace: Sequence[Arrival]
) -> Iterator[Step]:
    """Yields each step of `make_server(model, pool, budget)`, until the trace is over or it stalls."""
    if any(arrival.request.table for arrival in trace):
        raise ValueError("A request of this trace has been served before. Make new ones.")
    watched = _Watched(model, pool)
    server, live = make_server(watched, pool, budget), dict[int, Request]()
    for now in count():
        began, refused, cancelled = time.perf_counter(), [], []
        for number, (request, arrives, cancel) in enumerate(trace):
            if arrives == now:
                try:
                    server.submit(request)
                    live[number] = request
                except ValueError as error:
                    refused.append((number, str(error)))
            if cancel == now >= arrives:
                server.cancel(request)
                cancelled += [number] * (live.pop(number, None) is not None)
        replied = {number: len(request.reply) for number, request in live.items()}
        watched.calls.clear()
        server.step()
        seconds, free = time.perf_counter() - began, pool.free()
        pieces = [piece for call, _ in watched.calls for piece in call]
        yield Step(
            [_share(number, request, replied[number], pieces) for number, request in live.items()],
            refused,
            cancelled,
            calls=len(watched.calls),
            rows=sum(len(piece.tokens) for piece in pieces),
            budget=budget,
            free=watched.calls[0][1] if watched.calls else free,
            free_after=free,
            pages=pool.pages,
            seconds=seconds,
        )
        live = {number: request for number, request in live.items() if not request.is_done}
        if not (live and pieces) and all(now >= max(one.step, one.cancel or 0) for one in trace):
            return


def _share(number: int, request: Request, replied: int, pieces: Sequence[Piece]) -> Share:
    own = [piece for piece in pieces if request.table and list(piece.table) == list(request.table)]
    start, rows = (own[0].start, len(own[0].tokens)) if own else (request.fed, 0)
    gained, table = request.reply[replied:], list(request.table or ())
    return Share(number, start, rows, request.fed, replied, gained, table, request.is_done)


def pace(steps: Sequence[Step]) -> tuple[float, list[float]]:
    """Gives the tokens of all replies in a second, and each wait between two tokens of a reply in seconds."""
    clock, last, waits = 0.0, dict[int, float](), []
    for step in steps:
        clock += step.seconds
        for share in step.shares:
            for _ in share.gained:
                waits += [clock - last[share.request]] if share.request in last else []
                last[share.request] = clock
    return (len(waits) + len(last)) / clock, waits
