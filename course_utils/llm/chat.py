"""Talks with a model, and measures its speed and quality. It may be PyTorch's model or the student's."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

import numpy as np
import torch
import torch.nn.functional as F

from course_utils.llm.checkpoint import Tokenizer
from course_utils.llm.reference import require_room

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"


class LanguageModel(Protocol):
    position: int
    capacity: int
    fed: list[int]

    def feed(self, tokens: Sequence[int], every: bool = False) -> np.ndarray: ...

    def reset(self) -> None: ...


Forward = Callable[[Sequence[int], int], np.ndarray]
Generate = Callable[[Forward, list[int], int, int, int], Iterable[int]]


def forward_of(model: LanguageModel) -> Forward:
    """Gives `forward(tokens, start)`: the logits after `tokens`, whose first has the position `start`."""

    def forward(tokens: Sequence[int], start: int) -> np.ndarray:
        if not 0 <= start <= model.position:
            raise ValueError(f"The cache holds {model.position} tokens, so the next can't be at {start}.")
        model.position = start
        return model.feed(tokens)

    return forward


def turn_of(tokenizer: Tokenizer, message: str, is_first: bool = True) -> list[int]:
    """Gives the tokens after which the model replies to a user's message. A first turn has SYSTEM too."""
    closing = [tokenizer.end, *tokenizer.encode("\n")]
    turn = [tokenizer.start, *tokenizer.encode(f"system\n{SYSTEM}")] if is_first else []
    turn += [*closing, tokenizer.start, *tokenizer.encode(f"user\n{message}")]
    return [*turn, *closing, tokenizer.start, *tokenizer.encode("assistant\n")]


class Chat:
    """A conversation. `tokens` is all that has been said, of which the model is fed only what it lacks."""

    def __init__(self, model: LanguageModel, tokenizer: Tokenizer, generate: Generate) -> None:
        self._model, self._tokenizer, self._generate = model, tokenizer, generate
        self.reset()

    def reset(self) -> None:
        """Start a new conversation."""
        self.tokens: list[int] = []

    def reply(self, message: str, most: int = 100) -> Iterator[str]:
        """Yields the text of each of at most `most` tokens, or of as many as the cache has room for."""
        model, tokenizer = self._model, self._tokenizer
        turn = turn_of(tokenizer, message, is_first=not self.tokens)
        require_room(len(self.tokens), len(turn), model.capacity)
        # Something else may have used the model meanwhile, so the cache serves only as far as it agrees.
        held = zip(model.fed[: model.position], self.tokens, strict=False)
        start = len(list(takewhile(lambda pair: pair[0] == pair[1], held)))
        self.tokens += turn
        first, most, shown = len(self.tokens), min(most, model.capacity - len(self.tokens)), ""
        for token in self._generate(forward_of(model), self.tokens[start:], start, most, tokenizer.end):
            if int(token) in tokenizer.ends:
                return
            self.tokens.append(int(token))
            # A token's text can depend on those before it. And one letter may take several tokens, until the
            # last of which it decodes as this sign.
            text = tokenizer.decode(self.tokens[first:]).rstrip("\N{REPLACEMENT CHARACTER}")
            yield text[len(shown) :]
            shown = max(shown, text, key=len)


class Speed(NamedTuple):
    """Both speeds are in tokens a second."""

    prompt: float
    decoding: float


def speed_of(model: LanguageModel, prompt: Sequence[int], steps: int = 12, rounds: int = 2) -> Speed:
    """Takes the best times of reading `prompt`, and of one step after it. It leaves the cache empty."""

    def seconds(tokens: Sequence[int]) -> float:
        started = time.perf_counter()
        model.feed(tokens)
        return time.perf_counter() - started

    reading, step = [], []
    for _ in range(rounds):
        model.reset()
        reading.append(seconds(prompt))
        step += [seconds(prompt[:1]) for _ in range(steps)]
    model.reset()
    return Speed(len(prompt) / min(reading), 1 / min(step))


def perplexity(model: LanguageModel, tokens: Sequence[int]) -> float:
    """Says among how many equally likely tokens the model chooses as it reads. It empties the cache."""
    model.reset()
    logits = torch.from_numpy(model.feed(tokens[:-1], every=True))
    model.reset()
    return float(F.cross_entropy(logits, torch.tensor(list(tokens[1:]))).exp())
