"""Runs an installer, and passes what it prints to stderr and to the log."""

import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path


class Progress:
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
