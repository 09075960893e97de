"""Installing packages: with uv, which is several times as fast, and with pip wherever uv won't do."""

import ast
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from course_utils.installer import InstallError
from course_utils.installer.environment import Environment
from course_utils.installer.project import off_pin

#: A test holds this to the pin in the `dev` extra, which the students' pyproject.toml lacks.
UV = "uv==0.13.15"

#: What pip's output holds, and what to do about it. The first match counts.
_ADVICE = {
    "No space left|Errno 28|quota exceeded": "The disk is full. Free some space and try again.",
    "Long Path": "Windows limits the length of paths. Move this folder somewhere short, such as C:\\course.",
    "Retrying|ConnectionError|timed out|SSLError": "The network failed. Check it and try again.",
    "No matching distribution": (
        "A pinned package has no build for this Python and platform, or the index lacks it. Delete .venv and "
        "try Python 3.11; `python run.py --extras none ...` leaves the optional packages out."
    ),
    "": "It may work on a second try.",
}
#: In place of an index's address: the ordinary index only.
NONE = "none"
#: How long the default index has to say what it offers.
PATIENCE_SECONDS = 15

_ORDINARY = """\
Going on with the ordinary index. Its PyTorch for Linux brings several GB of CUDA libraries that this course
never uses. To go without, press Ctrl-C and either run `python run.py --torch-index URL ...` with a mirror of
PyTorch's CPU index, or use conda: `conda env create -f environment.yml`."""
#: Mirrors depend on pip's settings, which uv does not read. For each, this has the variable that tells uv
#: the same, and what separates the values in that.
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


class Progress:
    """Runs an installer, and passes what it prints to stderr and to the log."""

    def __init__(self, log: Path) -> None:
        self.log, self._start = log, time.monotonic()

    def elapsed(self) -> str:
        minutes, seconds = divmod(int(time.monotonic() - self._start), 60)
        return f"{minutes}:{seconds:02}"

    def say(self, message: str) -> None:
        print(message, file=sys.stderr, flush=True)
        self.note(f"== {self.elapsed()} {message}")

    def note(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8") as log:
            log.write(f"{text}\n")

    def run(
        self, command: Sequence[str], folder: Path, variables: Mapping[str, str]
    ) -> subprocess.CompletedProcess[str]:
        lines = []
        with subprocess.Popen(
            command, cwd=folder, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            try:
                for raw in process.stdout or ():
                    lines.append(raw.decode("utf-8", "replace").strip())
                    print(f"  {lines[-1]}", file=sys.stderr, flush=True)
                    self.note(lines[-1])
                process.wait()
            finally:
                process.kill()
                process.wait()
        return subprocess.CompletedProcess(command, process.returncode, "\n".join(lines))


class Tools:
    """Runs uv and pip. With `compile`, Python files are byte-compiled now, and not on their first import."""

    def __init__(self, environment: Environment, root: Path, progress: Progress, compile: bool) -> None:
        self._environment, self._root, self._progress, self._compile = environment, root, progress, compile
        self._python = [environment.python, "-X", "utf8", "-Pum"]
        self.settings = read_pip_settings(environment.python, root)
        self._untranslated = untranslated(self.settings)

    def fetch_uv(self) -> None:
        if self._untranslated:
            self._progress.say(f"Using pip, not uv, for pip's setting {', '.join(self._untranslated)}.")
        elif not self._has_uv():
            try:
                self._pip(["--only-binary", ":all:", UV], {"retries": "1"})
            except InstallError:
                self._progress.say("uv can't be installed. Going on with pip, which is slower.")

    def install(self, arguments: Sequence[str], settings: Mapping[str, str] | None = None) -> None:
        """Installs with uv, or else with pip. `settings` are pip's, and replace the user's."""
        if self._has_uv():
            try:
                return self._uv(arguments, settings or {})
            except InstallError:
                self._progress.say("uv did not finish. Trying with pip, which is slower.")
        self._pip(arguments, settings or {})

    def versions(self, package: str, settings: Mapping[str, str], limit: float) -> list[str]:
        """The versions on offer for this Python, or none if there is no answer in `limit` seconds."""
        command = [*self._python, "pip", "index", "versions", package]
        try:
            done = subprocess.run(
                command, cwd=self._root, env=_for_pip(settings), capture_output=True, timeout=limit
            )
        except subprocess.TimeoutExpired:
            return []
        self._progress.note(said := (done.stdout + done.stderr).decode("utf-8", "replace"))
        found = re.search(r"^Available versions: (.*)", said, re.MULTILINE)
        return found[1].strip().split(", ") if found else []

    def _has_uv(self) -> bool:
        return not self._untranslated and not off_pin([UV], self._environment.site())

    def _uv(self, arguments: Sequence[str], settings: Mapping[str, str]) -> None:
        options, variables = for_uv({**self.settings, **settings})
        options += ["--color", "never", "--python", self._environment.python]
        options += ["--compile-bytecode"] if self._compile else []
        # Not `-m uv`: on Windows that would be a second process, which outlives a kill.
        uv = str(Path(self._environment.python).with_name("uv"))
        self._run([uv, "pip", "install", *options, *arguments], variables)

    def _pip(self, arguments: Sequence[str], settings: Mapping[str, str]) -> None:
        options = ["--prefer-binary", "--compile" if self._compile else "--no-compile"]
        self._run([*self._python, "pip", "install", *options, *arguments], _for_pip(settings))

    def _run(self, command: list[str], variables: Mapping[str, str]) -> None:
        with self._environment.changing():
            try:
                done = self._progress.run(command, self._root, variables)
            except OSError as error:
                raise InstallError(f"The install failed: {error}") from None
            if done.returncode:
                advice = next(text for sign, text in _ADVICE.items() if re.search(sign, done.stdout))
                last = "\n".join(done.stdout.splitlines()[-6:])
                log = self._progress.log
                raise InstallError(f"{last}\n\nThe install failed. {advice}\nThe whole log: {log}")


def _for_pip(settings: Mapping[str, str]) -> dict[str, str]:
    ours = {"disable-pip-version-check": "1", "no-color": "1", "quiet": "0", **settings}
    if "timeout" in ours:
        ours["default-timeout"] = ours["timeout"]  # The same setting, by its other name.
    return os.environ | {f"PIP_{name.upper().replace('-', '_')}": value for name, value in ours.items()}


def fetch_pytorch(tools: Tools, progress: Progress, version: str, named: str | None, default: str) -> None:
    """Installs PyTorch from the index that the user `named` or the `default` one, or leaves it to the rest.

    On Linux, the ordinary index has only a build with gigabytes of CUDA.
    """
    cpu = f"{version}+cpu"
    if named and named != NONE:
        progress.say("It comes from your index.")
        tools.install(["--no-deps", f"torch=={version}"], {"index-url": named})
    elif platform.system() != "Linux" or NONE in (named, default) or "no-index" in tools.settings:
        progress.say("It comes with the other packages.")
    elif folder := _folder_with(cpu, tools.settings.get("find-links", "")):
        progress.say(f"pip's find-links has the CPU build, in {folder}.")
    else:
        progress.say(f"Asking {default} for the CPU build.")
        if fault := _fetch_cpu_build(tools, cpu, default):
            progress.say(f"{fault}\n{_ORDINARY}")


def _fetch_cpu_build(tools: Tools, cpu: str, index: str) -> str:
    """Installs the CPU build from this index, and says what went wrong, if anything."""
    # A blank replaces the user's further indexes, where an empty value would be passed over.
    settings = {"index-url": index, "extra-index-url": " ", "timeout": str(PATIENCE_SECONDS)}
    if cpu not in tools.versions("torch", settings | {"retries": "0"}, PATIENCE_SECONDS):
        return f"That index can't be reached, or has no torch {cpu} for this Python."
    try:
        tools.install(["--no-deps", f"torch=={cpu}"], settings | {"retries": "1"})
    except InstallError:
        return "The download from that index failed."
    return ""


def _folder_with(cpu: str, links: str) -> str | None:
    python = f"cp{sys.version_info[0]}{sys.version_info[1]}"
    wheel = f"torch-{cpu}-{python}-{python}-*linux*_{platform.machine()}.whl"
    folders = [unquote(link.removeprefix("file://")) for link in links.split()]
    return next((folder for folder in folders if any(Path(folder).expanduser().glob(wheel))), None)


def read_pip_settings(python: str, folder: Path) -> dict[str, str]:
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
