"""Messages between processes: JSON and raw array bytes. Neither end is trusted, so nothing is unpickled."""

import dataclasses
import json
import struct
from collections.abc import Callable
from functools import cache
from typing import IO, Any, TypeVar

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from course_utils import simulation
from course_utils.ir.index import Op
from course_utils.ir.loops import Access, Axis, Block, Buffer, Kernel, Loop
from course_utils.ir.outline import Graph, Node, Outline
from course_utils.report import Finding

MOST_BYTES = 256 << 20
#: Longer text, such as a module with its weights, goes among the raw bytes: escaping it is slow.
_LONG_TEXT = 4096
_HEADER = struct.Struct("<QQ")
_DTYPES = {"bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64))}
_DTYPES |= {"float16", "float32", "float64"}
_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (Graph, Node, Op, Access, Axis, Block, Buffer, Kernel, Loop, Outline, Finding)
}

T = TypeVar("T")


class BadMessage(ValueError):
    pass


def message(cls: type[T]) -> type[T]:
    """Let a dataclass cross the wire. Its fields are checked against their annotations on arrival."""
    if (other := _CLASSES.get(cls.__name__, cls)).__module__ != cls.__module__:
        raise TypeError(f"The wire knows a class by its name, and {other.__module__} has a {cls.__name__}.")
    cls.__pydantic_config__ = ConfigDict(arbitrary_types_allowed=True)  # type: ignore[attr-defined]
    _CLASSES[cls.__name__] = cls
    return cls


for _name in ("Device", "Flow", "Hazard", "Launch", "Simulation", "ThreadEvent", "Touch", "Traffic"):
    message(getattr(simulation, _name))


@cache
def _validator(name: str) -> TypeAdapter[Any]:
    return TypeAdapter(_CLASSES[name])


def warm_up() -> None:
    """Build the validators now, so that forked children need not."""
    for name in _CLASSES:
        _validator(name)


def encode(value: Any) -> tuple[bytes, bytes]:
    chunks: list[bytes] = []
    size = 0

    def append(chunk: bytes) -> tuple[int, int]:
        nonlocal size
        chunks.append(chunk)
        size += len(chunk)
        return size - len(chunk), size

    def pack(item: Any) -> Any:
        if isinstance(item, np.generic):
            item = item.item()
        if isinstance(item, str) and len(item) > _LONG_TEXT:
            return ["text", *append(item.encode(errors="surrogatepass"))]
        if item is None or isinstance(item, bool | int | float | str):
            return item
        if isinstance(item, np.ndarray) and item.dtype.name in _DTYPES:
            return ["array", item.dtype.name, item.shape, append(item.tobytes())[0]]
        if isinstance(item, list | tuple):
            return ["list" if isinstance(item, list) else "tuple", *map(pack, item)]
        if isinstance(item, dict):
            return ["dict", {str(key): pack(entry) for key, entry in item.items()}]
        if dataclasses.is_dataclass(item) and _CLASSES.get(type(item).__name__) is type(item):
            return [
                type(item).__name__,
                {f.name: pack(getattr(item, f.name)) for f in dataclasses.fields(item)},
            ]
        raise BadMessage(f"a {type(item).__name__} is not plain data")

    text = json.dumps(pack(value)).encode()
    if len(text) + size > MOST_BYTES:
        raise BadMessage(f"it is larger than {MOST_BYTES >> 20} MB")
    return text, b"".join(chunks)


def decode(text: bytes, data: bytes) -> Any:
    used = 0

    def unpack(item: Any) -> Any:
        nonlocal used
        if isinstance(item, dict):
            raise ValueError("untagged object")
        if not isinstance(item, list):
            return item
        tag, *rest = item
        if tag in ("list", "tuple"):
            return (list if tag == "list" else tuple)(map(unpack, rest))
        if tag == "array":
            dtype, shape, start = rest
            # Arrays follow one another, so that a small message can't unpack into a huge one.
            if dtype not in _DTYPES or start != used or not all(type(n) is int and n >= 0 for n in shape):
                raise ValueError("bad array")
            array = np.frombuffer(data, dtype, int(np.prod(shape, dtype=object)), start).reshape(shape).copy()
            used += array.nbytes
            return array
        if tag == "text":
            start, end = rest
            if start != used or not used <= end <= len(data):
                raise ValueError("bad text")
            chunk, used = memoryview(data)[used:end], end
            return str(chunk, errors="surrogatepass")
        (fields,) = rest
        fields = {key: unpack(entry) for key, entry in fields.items()}
        return fields if tag == "dict" else _validator(tag).validate_python(fields)

    try:
        return unpack(json.loads(text))
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise BadMessage(str(error)[:200]) from error


def copy(value: T) -> T:
    """The value as another process would receive it."""
    return decode(*encode(value))


def send(writer: IO[bytes], value: Any) -> None:
    text, data = encode(value)
    writer.write(_HEADER.pack(len(text), len(data)) + text)
    writer.write(data)
    writer.flush()


def receive(reader: IO[bytes]) -> Any:
    """The next message. Raises EOFError when the other end has gone."""

    def read(count: int) -> bytes:
        chunk = reader.read(count)
        if len(chunk) < count:
            raise EOFError
        return chunk

    sizes = _HEADER.unpack(read(_HEADER.size))
    if sum(sizes) > MOST_BYTES:
        raise BadMessage(f"it is larger than {MOST_BYTES >> 20} MB")
    return decode(*map(read, sizes))


def serve(reader: IO[bytes], writer: IO[bytes], handle: Callable[[Any], Any]) -> None:
    """Answer requests until the other end goes."""
    while True:
        try:
            request = receive(reader)
        except EOFError:
            return
        send(writer, handle(request))
