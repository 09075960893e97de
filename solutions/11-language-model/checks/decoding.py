"""The exercises on the loop that generates text, and on the limit to its speed."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from course_utils.authoring import (
    Answer,
    Attempt,
    Case,
    Draw,
    Finding,
    Given,
    Value,
    WrongResult,
    case,
    exercise,
    note,
)

_VOCABULARY = 40
_ENDS_AT_ZERO = "a reply whose `end` is token 0"


class _Enough(BaseException):
    """Ends a loop that would call the model for ever."""


@dataclass
class _Reply:
    """Records what an answer did while it generated one reply."""

    prompt: list[int]  #: The answer got this very list, and may have changed it.
    fed: list[list[int]] = field(default_factory=list)  #: These are the tokens of each call of `forward`.
    starts: list[int] = field(default_factory=list)  #: These are the positions of those calls.
    tokens: list[int] = field(default_factory=list)  #: The answer yielded these.
    fed_by_then: list[int] = field(default_factory=list)  #: It had fed so many tokens at each `yield`.


def _is_integer(value: Any, dimensions: int) -> bool:
    return np.ndim(value) == dimensions and np.asarray(value).dtype.kind in "iu"


def _generate(answer: Answer, given: Given) -> list[int]:
    """The model is a stand-in, which predicts `script`, a token for each one that follows the prompt."""
    prompt, script = given["prompt"], given["script"]
    reply = _Reply(list(prompt))

    def forward(tokens: Sequence[int], start: int) -> np.ndarray:
        if not _is_integer(tokens, 1) or not _is_integer(start, 0):
            raise TypeError(
                "`forward` takes a list of tokens, such as `[token]`, and a position. It was given "
                f"{tokens!r:.40} and {start!r:.20}."
            )
        if len(reply.fed) == len(prompt) + len(script):
            raise _Enough
        reply.fed.append([int(token) for token in tokens])
        reply.starts.append(int(start))
        beyond = sum(map(len, reply.fed)) - len(prompt)
        likeliest = script[min(beyond, len(script) - 1)] if beyond >= 0 else script[-1]
        return np.roll(np.linspace(2.5, -3, _VOCABULARY, dtype=np.float32), likeliest)

    with suppress(_Enough):
        tokens = answer(forward, reply.prompt, given["start"], given["most"], given["end"])
        for token in islice(tokens, len(script)):
            if not _is_integer(token, 0):
                raise WrongResult(token, "tokens. Each is one integer: the place of the largest logit")
            reply.tokens.append(int(token))
            reply.fed_by_then.append(sum(map(len, reply.fed)))
    reply.prompt = [int(token) for token in reply.prompt]
    note(reply)
    return reply.tokens


def _check_reply(attempt: Attempt) -> Iterator[Finding]:
    given, reply = attempt.case.given, next(iter(attempt.noted(_Reply)), None)
    if reply is None:
        yield Finding("wrong-result", "Your function's tokens could not be read.")
    elif first := next(chain(_feeding(given, reply), _yielding(given, reply)), None):
        yield first
    # A generator runs after its call has returned, when the judge no longer watches its arguments.
    elif reply.prompt != given["prompt"]:
        message = "Your function changed its argument `prompt`, which the caller still needs."
        yield Finding("input-changed", message, advice="Make the changes in a copy: `list(prompt)`.")


def _feeding(given: Given, reply: _Reply) -> Iterator[Finding]:
    """The tokens may be cut into calls in any way, so long as each comes once and at its own position."""
    prompt, start, script = given["prompt"], given["start"], given["script"]
    text, done = [*prompt, *script], 0
    if not reply.fed and given["most"]:
        advice = "The logits after the prompt give the first token."
        yield Finding("prompt-not-fed", f"It never calls `forward` for the prompt, {prompt}.", advice=advice)
    for number, (call, at) in enumerate(zip(reply.fed, reply.starts, strict=False), 1):
        opening, wanted = f"Call {number} of `forward`", text[done : done + len(call)]
        if done >= len(prompt) + script.index(given["end"]) + (call == wanted):
            break  # It should have stopped, which `_yielding` says.
        before = [text[max(0, end - len(call)) : end] for end in (done, done + 1)]
        if done and call != wanted and call in before:
            message = f"{opening} gets {call}, but the cache holds the earlier tokens already."
            yield Finding("fed-again", message, advice="After the prompt, feed only the newest token.")
        if call != wanted and done < len(prompt):
            message = f"{opening} gets {call}, and the prompt is {prompt}."
            advice = "Feed all of the prompt, in order, before you choose a token."
            yield Finding("prompt-not-fed", message, advice=advice)
        if call != wanted:
            message = f"{opening} gets {call}. It should get {wanted[:1]}, the token with the largest logit."
            yield Finding("wrong-token-fed", message, advice="`argmax` gives the place of the largest.")
        if at != start + done:
            yield _misplaced(opening, at, start, done)
        done += len(call)


def _misplaced(opening: str, at: int, start: int, done: int) -> Finding:
    if done:
        message = (
            f"{opening} is at position {at}, but the {start + done} tokens before it fill positions 0 to "
            f"{start + done - 1}, so it belongs at {start + done}."
        )
        advice = "After each call, move on by the number of tokens that it was given."
        return Finding("wrong-position", message, advice=advice)
    message = f"It puts the prompt at position {at}, and `start` is {start}"
    if at == 0:
        advice = "The cache holds `start` tokens of earlier turns. Go on after them."
        return Finding("start-ignored", f"{message}, so it overwrites the earlier turns.", advice=advice)
    advice = "Count from `start` in each call of your function, and keep no position from an earlier one."
    return Finding("position-not-reset", f"{message}.", advice=advice)


def _yielding(given: Given, reply: _Reply) -> Iterator[Finding]:
    tokens, script, most, end = reply.tokens, given["script"], given["most"], given["end"]
    count = sum(map(len, reply.fed)) - len(given["prompt"])  # So many tokens were fed after the prompt.
    length = script.index(end)
    wanted = script[: min(most, length)]
    if tokens[-1:] == [end]:
        advice = "Compare with `end` before you yield."
        yield Finding("yields-end", "It yields the token `end`, which is no part of the text.", advice=advice)
    if length < most and (count > length + 1 or len(tokens) > length):
        advice = "Leave the loop when the likeliest token is `end`."
        yield Finding("ignores-end", "It goes on after the token `end`.", advice=advice)
    if tokens != wanted:
        if tokens and tokens == script[1 : len(tokens) + 1]:
            advice = "The prompt's own logits give the first token of the reply."
            yield Finding("first-token-lost", "It never yields the first token.", advice=advice)
        if tokens == script[: len(tokens)] and len(wanted) == most:
            yield Finding("wrong-count", f"It yields {len(tokens)} tokens where `most` is {most}.")
        if tokens == script[:1] and script[1] == 0 and count == 1:
            yield Finding("stops-at-zero", "It stops at token 0, which is a token like any other.")
        yield Finding("wrong-values", f"It yields {tokens}, and should yield {wanted}.")
    if count > len(wanted) + (length < most):
        message = f"It feeds {count} tokens after the prompt, for a reply of {len(wanted)}."
        yield Finding("feeds-on", message, advice="Leave the loop as soon as the reply is over.")
    if len(reply.fed_by_then) > 2 and reply.fed_by_then[-1] == reply.fed_by_then[0]:
        message = "It hands its tokens over only when it has them all, so the reader would wait for the last."
        yield Finding("not-streamed", message, advice="`yield` each token as soon as you have it.")


def _is_stream(result: Any) -> bool:
    return isinstance(result, Iterable) and not isinstance(result, str)


@exercise(
    Value(_generate), returns=(_is_stream, "its tokens one at a time, with `yield`"), requires=_check_reply
)
def generate_tokens(draw: Draw) -> Iterator[Case]:
    for label, size, start, most, length in (
        ("a reply that ends by itself", 4, 0, 9, 4),
        ("a second turn, cut off at `most` tokens", 4, 9, 5, 8),
        ("a new conversation, whose reply ends at once", 4, 0, 4, 0),
        ("a reply of one token to a prompt of one", 1, 3, 1, 3),
        ("a reply with room for no token", 2, 5, 0, 3),
        (_ENDS_AT_ZERO, 3, 2, 6, 3),
        ("a long reply", 2, 0, 100, 110),
        ("a later turn", *(int(draw.integers(*span)) for span in ((5, 9), (20, 90), (6, 9))), 5),
    ):
        end, *others = (1 + draw.permutation(_VOCABULARY - 1)).tolist()
        end, second = (0, end) if label == _ENDS_AT_ZERO else (end, 0)
        prompt = [others[0], end, *others[1:7]][:size]
        script = [others[7], second, *np.resize(others[8:], length + 16).tolist()]
        script.insert(length, end)
        yield case(label=label, prompt=prompt, start=start, most=most, end=end, script=script)


def _speed(
    weights: int,
    bits: float,
    tokens: int,
    peak: float,
    bandwidth: float,
    operations: int = 2,
    bytes_read: Callable = lambda bits, tokens: bits / 8,
    seconds: Callable = max,
    rate: Callable = lambda tokens, seconds: tokens / seconds,
) -> float:
    """Gives the most tokens a second. `operations` and `bytes_read` count for one weight."""
    computing = operations * weights * tokens / peak
    reading = weights * bytes_read(bits, tokens) / bandwidth
    return rate(tokens, seconds(computing, reading))


@exercise(Value(), reference=_speed, steps=_speed)
def token_roofline(draw: Draw) -> Iterator[Case]:
    for label, bits, tokens in (
        ("one token in float32", 32, 1),
        ("a prompt of 128 tokens", 32, 128),
        ("one token at 4.5 bits a weight", 4.5, 1),
        ("a few tokens at 16 bits a weight", 16, 3),
    ):
        peak, bandwidth = float(draw.uniform(9e10, 12e10)), float(draw.uniform(11e9, 14e9))
        weights = int(draw.integers(10**8, 10**9))
        yield case(label=label, weights=weights, bits=bits, tokens=tokens, peak=peak, bandwidth=bandwidth)


_RATE = "Divide the number of tokens by the call's seconds."
_BYTES = "A weight takes `bits / 8` bytes."
_BOTH = "The two go on at the same time, so the call takes as long as the slower."
_REUSE = "One call reads each weight once, and multiplies it once for each token."

slip = partial(token_roofline.table.add, "wrong-limit")
slip("It gives the call's seconds, and not tokens a second.", _RATE, rate=lambda _, seconds: seconds)
slip("It gives the seconds for a token, and not tokens a second.", _RATE, rate=lambda n, seconds: seconds / n)
slip("It gives calls a second, and a call handles `tokens` tokens.", _RATE, rate=lambda _, s: 1 / s)
slip("It rounds a weight's bytes down.", _BYTES, bytes_read=lambda bits, _: bits // 8)
slip("It rounds the speed down.", "Use `/`, and no `int`.", rate=operator.floordiv)
slip("It adds the time for the arithmetic to the time for the memory.", _BOTH, seconds=operator.add)
slip("It gives the limit of the arithmetic, where the memory is slower.", _BOTH, bytes_read=lambda *_: 0)
slip("It gives the speed of reading the weights for each token.", _REUSE, bytes_read=lambda b, n: n * b / 8)
slip("It gives the limit of the memory, where the arithmetic is slower.", f"{_REUSE} {_BOTH}", operations=0)
slip("It counts one operation a weight.", "A multiply-add counts as two.", operations=1)
slip("It counts bits as bytes.", _BYTES, bytes_read=lambda bits, _: bits)
slip("It takes every weight as 4 bytes.", _BYTES, bits=32)
slip("It takes every weight as one byte.", _BYTES, bits=8)
slip(
    "It has `peak` and `bandwidth` in each other's places.",
    "`peak` is operations a second, and `bandwidth` bytes a second.",
    lambda peak, bandwidth, **others: _speed(peak=bandwidth, bandwidth=peak, **others),
)
