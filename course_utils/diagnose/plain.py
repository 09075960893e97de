"""TVM's words for types and values, as a learner would write them."""

import re

_KINDS = {
    "ir.IRModule": "a module",
    "relax.expr.Function": "a Relax function",
    "tirx.PrimFunc": "a PrimFunc",
    "ir.Expr": "one of TVM's expressions",
    "ir.Var": "a variable",
    "ir.Call": "a call",
    "te.Tensor": "a whole tensor expression",
    "ffi.Tensor": "an array of numbers",
    "ffi.Function": "a Python function",
    "ffi.OpaquePyObject": "a Python object",
    "relax.TensorType": "a `relax.TensorType`",
    "None": "`None`",
    "int": "a whole number",
    "float": "a float",
    "bool": "true or false",
    r"(ffi\.)?(Small)?[sS]tr(ing)?": "a string",
    r"(ffi\.)?Array.*": "a list",
    r"(ffi\.)?Map.*": "a dict",
    r"\w+\.\w*Pass": "a pass",
}

_REWRITES = (
    (r"Check failed: .*?(is false:|\) :) +(?=\S)", ""),
    (r'ir\.Op\(.*?name="([\w.]+)".*?support_level=\d+\)', r"`\1`"),
    (r"R\.shape\(\[(.*?)\]\)", r"(\1)"),
    (r"\s*(s_tir|tirx)\.\w+#\d+", ""),
    (r" {2,}", " "),
)


def kind_of(name: str) -> str:
    """A type in one of TVM's signatures, with its article."""
    name = re.sub(r"^(?:Optional|RValueRef)<(.*)>$", r"\1", name)
    return next((words for kind, words in _KINDS.items() if re.fullmatch(kind, name)), f"a `{name}`")


def tidied(text: str) -> str:
    """The first lines of one of TVM's messages, without its C++ and its printer's spellings."""
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text.strip())
    return cut(without_int64(" ".join(text.splitlines()[:2])), 300)


def without_int64(text: str) -> str:
    return re.sub(r"T\.int64\((-?\d+)\)", r"\1", text)


def cut(text: str, most: int) -> str:
    """Shortens a text to `most` characters and an ellipsis, at the end of a word if it has several."""
    if len(text) <= most:
        return text
    whole = re.match(r".*(?<=\S)(?=\s)|.*(?<=\w)(?=\W)", text[: most + 1])
    return (whole[0] if whole else text[:most]) + " …"
