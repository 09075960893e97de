"""Text as any editor saves it: UTF-8, or what its byte-order mark says."""

import codecs

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def detect(data: bytes) -> tuple[bytes, str]:
    """The byte-order mark, if there is one, and the encoding of what follows it."""
    return next(((bom, name) for bom, name in _MARKS.items() if data.startswith(bom)), (b"", "utf-8"))


def decode(data: bytes, errors: str = "strict") -> str:
    """Without the mark, and with Unix line ends."""
    bom, name = detect(data)
    return data[len(bom) :].decode(name, errors).replace("\r\n", "\n").replace("\r", "\n")
