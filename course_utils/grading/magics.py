"""IPython's own syntax: which of it grading follows, and how it becomes Python."""

import ast
import re
import textwrap

#: The notebook's process does what these ask: see `shell.py`.
FOLLOWED = frozenset({"run", "writefile", "file", "cd", "env", "set_env"})
#: These only show something or set up the display, so nothing is lost without them.
_FOR_THE_EYE = frozenset(
    {
        *("matplotlib", "config", "load_ext", "reload_ext", "xmode", "precision", "pprint"),
        *("pinfo", "pinfo2", "psource", "pdoc", "who", "whos", "history", "pwd", "ls", "cat", "lsmagic"),
        *("html", "HTML", "markdown", "latex", "svg", "javascript", "js"),
    }
)
# These run their code in the notebook's namespace, so the code stays.
_TRANSPARENT = re.compile(
    r"\A(\s*)%%(?:time|capture|prun)\b.*|^([ \t]*(?:[\w, ]+= *)?)%(?:time|prun)[ \t]+(?!-)", re.MULTILINE
)


def as_python(source: str) -> str:
    """With each line where it was."""
    from IPython.core.inputtransformer2 import TransformerManager

    plain, count = source, 1
    while count:  # One may stand under another.
        plain, count = _TRANSPARENT.subn(lambda match: match[1] or match[2] or "", plain)
    # IPython drops leading blank lines, and the messages' line numbers would be off.
    blank = "\n" * plain[: len(plain) - len(plain.lstrip())].count("\n")
    try:
        return blank + TransformerManager().transform_cell(textwrap.dedent(plain))
    except Exception:  # Its tokenizer fails in many ways on broken code; Python's own message is better.
        return plain


def magic_of(call: ast.Call) -> str:
    """The name of the magic that this call stands for, "!" for a shell command, or ""."""
    match call:
        case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), [first, *_]):
            if method in ("system", "getoutput"):
                return "!"
            if method.endswith("_magic") and isinstance(first, ast.Constant):
                return str(first.value)
    return ""


def is_passed_over(magic: str) -> bool:
    """Whether it does something in a notebook, and nothing in grading."""
    return bool(magic) and magic not in FOLLOWED | _FOR_THE_EYE
