"""pip's configuration, which mirrors depend on and uv does not read, in uv's terms."""

import ast
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

#: pip's setting, the variable that tells uv the same, and what parts the values in that.
_TRANSLATED = {
    "index-url": ("UV_DEFAULT_INDEX", " "),
    "extra-index-url": ("UV_INDEX", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "constraint": ("UV_CONSTRAINT", " "),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "timeout": ("UV_HTTP_TIMEOUT", " "),
    "retries": ("UV_HTTP_RETRIES", " "),
}
#: Settings that have no bearing on which packages come, or from where.
_HARMLESS = {
    *("break-system-packages", "cache-dir", "config-file", "disable-pip-version-check", "no-color"),
    *("no-input", "no-python-version-warning", "no-warn-script-location", "prefer-binary", "progress-bar"),
    *("quiet", "require-virtualenv", "root-user-action", "verbose"),
}
#: Of the user's own settings for uv only these count, since the rest could change what is installed.
_KEPT = ("UV_CACHE_DIR", "UV_NO_CACHE", "UV_LINK_MODE")


def read(python: str, folder: Path) -> dict[str, str]:
    """What `pip install` would go by, from its files and the PIP_* variables."""
    listed = subprocess.run(
        [python, "-X", "utf8", "-P", "-m", "pip", "config", "list"],
        cwd=folder,
        env=os.environ | {"PIP_QUIET": "0", "PIP_VERBOSE": "0"},  # `quiet` would hide the list.
        capture_output=True,
        encoding="utf-8",
    )
    settings = {}
    for section in ("global.", "install.", ":env:."):  # Each overrides those before it.
        for line in listed.stdout.splitlines():
            name, _, text = line.removeprefix(section).partition("=")
            if line.startswith(section) and (value := ast.literal_eval(text)):
                settings[name.replace("default-timeout", "timeout")] = value
    return settings


def untranslated(settings: Mapping[str, str]) -> list[str]:
    """The settings that only pip itself can be trusted to follow."""
    return sorted(settings.keys() - _TRANSLATED.keys() - _HARMLESS - {"cert", "no-cache-dir"})


def for_uv(settings: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """Gives uv's arguments and variables. Addresses go in the variables, since they may hold a password."""
    # pip takes the best version from all of its indexes, where uv would stop at the first that has one.
    arguments = ["--no-config", "--index-strategy", "unsafe-best-match", "--system-certs"]
    if "cert" in settings:
        arguments += ["--cert", os.path.expanduser(settings["cert"])]
    if "no-cache-dir" in settings:
        arguments += ["--no-cache"]
    variables = {k: v for k, v in os.environ.items() if not k.startswith("UV_") or k in _KEPT}
    for name, (variable, separator) in _TRANSLATED.items():
        if name in settings:
            variables[variable] = separator.join(map(os.path.expanduser, settings[name].split()))
    return arguments, variables
