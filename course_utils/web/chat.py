"""The files that make an exported language model a chat page. docs/web-chat.md is the manual."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from markupsafe import Markup

from course_utils.web.errors import ExportError
from course_utils.web.pages import data_script, page, source

_SCRIPTS = ("tokenizer.js", "conversation.js", "chat.js")
_UNSUPPORTED = ("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")


def chat_files(title: str, tokenizer: Path | None, settings: Mapping[str, Any]) -> dict[str, str]:
    """Gives the `files` for `export`. `settings` are conversation.js's. The tiny model has no tokenizer."""
    return {
        "index.html": page(title, Markup(source("chat.html")), _SCRIPTS),
        "chat-data.js": data_script({**settings, "tokenizer": tokenizer and read_tokenizer(tokenizer)}),
        **{name: source(name) for name in _SCRIPTS},
    }


def read_tokenizer(path: Path) -> dict[str, Any]:
    """Gives the contents of a tokenizer.json, unless tokenizer.js would cut a text differently."""
    file = json.loads(path.read_bytes())
    if reason := _what_is_unsupported(file):
        raise ExportError(
            f"{path} has {reason}, and a chat page can do only a byte-level BPE like SmolLM2's."
        )
    return dict(file)


def _what_is_unsupported(file: dict[str, Any]) -> str:
    model, cutter = file["model"], file["pre_tokenizer"] or {"type": "none"}
    if model["type"] != "BPE":
        return f"a model of the type {model['type']}"
    if options := [option for option in _UNSUPPORTED if model.get(option)]:
        return f"the option {options[0]}"
    if file["normalizer"]:
        return f"the normalizer {file['normalizer']['type']}"
    steps = cutter.get("pretokenizers", [cutter])
    if (kinds := [step["type"] for step in steps]) not in (["ByteLevel"], ["Digits", "ByteLevel"]):
        return f"the pre-tokenizer {' and then '.join(kinds) or 'none'}"
    if steps[-1]["add_prefix_space"]:
        return "the option add_prefix_space"
    if not steps[-1].get("use_regex", True):
        return "use_regex turned off"
    if (decoder := (file["decoder"] or {"type": "none"})["type"]) != "ByteLevel":
        return f"the decoder {decoder}"
    if words := [token["content"] for token in file["added_tokens"] if not token["special"]]:
        return f"the added word {words[0]!r}"
    return ""
