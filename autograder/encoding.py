"""Text as any editor saves it: UTF-8, UTF-16 or UTF-32, with or without a byte-order mark."""

from json import detect_encoding


def decode(data: bytes, errors: str = "strict") -> str:
    """Gives the text without the mark, and with Unix line ends."""
    return exactly(data, errors).replace("\r\n", "\n").replace("\r", "\n")


def exactly(data: bytes, errors: str = "strict") -> str:
    """Gives the text with its own line ends, for a file that will be written back."""
    return data.decode(detect_encoding(data), errors)


def encode_like(text: str, original: bytes) -> bytes:
    """Undoes `exactly`, for bytes that it escaped too."""
    return text.encode(detect_encoding(original), "surrogateescape")
