"""From text to tokens and back."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Protocol

#: The marks around each message of a conversation.
START, END = "<|im_start|>", "<|im_end|>"


class Tokenizer(Protocol):
    start: int
    end: int
    ends: frozenset[int]  #: Each token that ends a reply. `end` is one of them.
    path: Path | None  #: Its file, if it has one.

    def encode(self, text: str) -> list[int]: ...

    def decode(self, tokens: Sequence[int]) -> str: ...


class Trained:
    """The tokenizer that a model was trained with."""

    def __init__(self, path: Path, ends: Iterable[int] = ()) -> None:
        import tokenizers

        self.path: Path | None = path
        try:
            self._inner = tokenizers.Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing narrower.
            raise ValueError(f"{path} is cut off or is no tokenizer ({error}). Fetch it again.") from None
        self.start, self.end = self._inner.token_to_id(START), self._inner.token_to_id(END)
        if self.start is None or self.end is None:
            raise ValueError(f"{path} has no tokens {START} and {END}, which this lesson's chat relies on.")
        self.ends = frozenset({self.end, *ends})
        self.size: int = self._inner.get_vocab_size()
        self._inner.encode_special_tokens = True  # A mark that the user types is only text.
        # transformers leaves the settings of its last call in the file.
        self._inner.no_padding()
        self._inner.no_truncation()

    def encode(self, text: str) -> list[int]:
        return self._inner.encode(text, add_special_tokens=False).ids

    def decode(self, tokens: Sequence[int]) -> str:
        return self._inner.decode([int(token) for token in tokens])


class Letters:
    """The tiny model's tokenizer: a token for each ASCII character."""

    start, end, ends = 1, 2, frozenset({2})
    path: Path | None = None

    def encode(self, text: str) -> list[int]:
        return list(text.encode("ascii", "replace"))

    def decode(self, tokens: Sequence[int]) -> str:
        return "".join(chr(token) if chr(token).isprintable() else "·" for token in tokens)
