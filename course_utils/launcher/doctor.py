"""Checks this machine, and says how to mend what is off."""

import json
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from importlib import metadata
from importlib.util import find_spec
from typing import Literal, NamedTuple

import click
from packaging.requirements import Requirement

from course_utils import extras

_COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}
_EXTRAS = {
    "peers": "comparing with ONNX Runtime, and pretrained models",
    "tune": "automatic tuning",
    "gpu": "running GPU kernels for real",
    "llm": "the real language model and its tokenizer",
    "web": "running compiled models in a browser",
    "cluster": "grading on several machines",
}
#: Pins that the course is known to break without. Another version of the rest may well work.
_STRICT = ("apache-tvm", "apache-tvm-ffi")
_PROBE = [sys.executable, "-P", "-c", f"from {__name__} import probe; probe()"]
#: In a process of its own, because a bad graphics driver crashes.
_ADAPTER = [sys.executable, "-P", "-c", "from course_utils.gpu import adapter; print(adapter() or '')"]
_XGBOOST = [sys.executable, "-P", "-c", "import xgboost; print(xgboost.__version__)"]


class Checkup(NamedTuple):
    state: Literal["ok", "note", "FAIL"]
    subject: str
    found: str
    remedy: str = ""


@click.command()
def command() -> None:
    """Check versions, LLVM, the CPU and the GPU, and say how to mend what is off."""
    report(examine())


def report(results: Iterable[Checkup]) -> None:
    """Print each result as it comes. Raises if any has failed."""
    failures = 0
    for result in results:
        state = click.style(f"{result.state:<5}", fg=_COLOURS[result.state])
        click.echo(f"{state} {result.subject:<15} {result.found}")
        for line in result.remedy.splitlines():
            click.echo(f"{'':<22}{line}")
        failures += result.state == "FAIL"
    if failures:
        raise click.ClickException("The course won't work until the lines marked FAIL are mended.")
    click.echo("The course is ready to run.")


def examine() -> Iterator[Checkup]:
    where = f"{platform.system()} {platform.machine()}, {sys.executable}"
    yield Checkup("ok", "Python", f"{platform.python_version()} on {where}")
    yield from check_packages()
    yield from check_tvm()
    yield from check_xgboost()
    yield check_gpu()
    yield check_compiler()


def check_packages() -> Iterator[Checkup]:
    try:
        requirements = [Requirement(line) for line in metadata.requires("loopcraft") or []]
    except metadata.PackageNotFoundError:
        yield Checkup(
            "FAIL", "loopcraft", "is not installed", "Run `python run.py doctor`, which installs it."
        )
        return
    core = [pin for pin in requirements if not pin.marker or pin.marker.evaluate({"extra": ""})]
    for pin in core:
        version = _version(pin)
        if not _held(pin):
            found = f"{version or 'missing'}, but the course needs {pin.specifier}"
            yield Checkup(
                "FAIL" if pin.name in _STRICT or not version else "note", pin.name, found, _pip([pin])
            )
        elif pin.name in (*_STRICT, "torch", "jupyterlab", "nbgrader"):
            yield Checkup("ok", pin.name, str(version))
    if all(map(_held, core)):
        is_exact = all(str(pin.specifier).startswith("==") for pin in core)
        state = "at their pinned versions" if is_exact else "at versions that the course accepts"
        yield Checkup("ok", "pins", f"all {len(core)} packages are {state}")
    for extra, purpose in _EXTRAS.items():
        pins = [
            pin
            for pin in requirements
            if pin not in core and pin.marker and pin.marker.evaluate({"extra": extra})
        ]
        off = [pin for pin in pins if not _held(pin)]
        if off and extras.is_for_later(extra):
            found = f"not installed yet; only for {purpose}"
            yield Checkup("note", f"extra: {extra}", found, "`python run.py lab` adds it in the background.")
        elif off:
            found = "at another version" if all(map(_version, off)) else "not installed"
            yield Checkup("note", f"extra: {extra}", f"{found}; only for {purpose}", _pip(off))
        elif pins:
            yield Checkup("ok", f"extra: {extra}", purpose)


def check_tvm() -> Iterator[Checkup]:
    done = _run(_PROBE)
    if done.returncode:
        again = "delete .venv and run `python run.py doctor`"
        if os.path.basename(sys.prefix) != ".venv":
            again = "install the course in a fresh environment"
        remedy = f"Mend any version above. If they are right, {again}."
        yield Checkup("FAIL", "TVM", f"can't compile and run a kernel: {_cause(done)}", remedy)
        return
    facts = json.loads(done.stdout.splitlines()[-1])
    yield Checkup("ok", "LLVM", f"{facts['llvm']}; a kernel compiles, runs and hands its result to PyTorch")
    cpu = f"{facts['cpu']}, {os.cpu_count()} cores: {' '.join(facts['features']) or 'no wide vectors'}"
    if {"avx2", "neon"} & set(facts["features"]):
        yield Checkup("ok", "CPU", cpu)
    else:
        remedy = (
            "Lessons run, but vectorizing gains little. In a virtual machine, pass the host's CPU through."
        )
        yield Checkup("note", "CPU", cpu, remedy)


def probe() -> None:
    """Tries TVM, and prints what it found. It runs in a process of its own, as a bad install crashes."""
    import numpy as np
    import torch
    import tvm
    from tvm import te
    from tvm.target import codegen

    from course_utils import timing

    x = te.placeholder((64,))
    function = te.create_prim_func([x, te.compute((64,), lambda i: x[i] * 2)])
    # The wrong apache-tvm-ffi crashes here.
    function = tvm.ir.load_json(tvm.ir.save_json(function))
    values = np.arange(64, dtype="float32")
    result = torch.from_dlpack(timing.compiled(function, values)())
    np.testing.assert_array_equal(result.numpy(), values * 2)

    target = timing.host_target()
    notable = ["avx2", "fma", "avx512f", "avx512vnni", "avxvnni", "neon", "dotprod", "i8mm", "sve"]
    present = {str(feature) for feature in codegen.llvm_get_cpu_features(target)}
    facts = {
        "llvm": codegen.llvm_version_major(),
        "cpu": str(target.attrs["mcpu"]),
        "features": [feature for feature in notable if feature in present],
    }
    print(json.dumps(facts))


def check_xgboost() -> Iterator[Checkup]:
    """Tries to load xgboost, whose wheel for macOS installs well but needs a library from Homebrew."""
    if find_spec("xgboost") is None:
        if sys.platform == "darwin":
            remedy = "On macOS it will need the OpenMP library, libomp. Run: brew install libomp"
            yield Checkup("note", "xgboost", "not tried without the extra `tune`", remedy)
    elif (done := _run(_XGBOOST)).returncode:
        why = extras.why_broken("xgboost", done.stderr if done.returncode == 1 else _cause(done))
        yield Checkup("note", "xgboost", "does not load, so tuning picks its candidates at random", why)
    else:
        yield Checkup("ok", "xgboost", f"{done.stdout.strip()} loads")


def check_gpu() -> Checkup:
    goes_on = "GPU kernels are simulated and marked all the same"
    if find_spec("wgpu") is None:
        return Checkup("note", "GPU", f"not looked for without the extra `gpu`; {goes_on}")
    done = _run(_ADAPTER)
    if done.returncode == 0 and done.stdout.strip():
        return Checkup("ok", "GPU", done.stdout.strip().splitlines()[-1])
    found = f"can't look for an adapter: {_cause(done)}" if done.returncode else "no WebGPU adapter"
    remedy = "Update the graphics driver."
    if platform.system() == "Linux":
        remedy = "For a driver that needs no GPU, run: sudo apt install mesa-vulkan-drivers libvulkan1"
    return Checkup("note", "GPU", f"{found}; {goes_on}", remedy)


def check_compiler() -> Checkup:
    names = [os.environ.get("CXX"), os.environ.get("CC"), "g++", "gcc", "clang++", "clang", "c++", "cc"]
    for path in filter(None, (shutil.which(name) for name in names if name)):
        # macOS has a stand-in by these names until its tools are installed.
        if _run([path, "--version"]).returncode == 0:
            return Checkup("ok", "C compiler", path)
    remedy = {
        "Darwin": "Run: xcode-select --install",
        "Windows": "Install LLVM's clang and put it on PATH, or work in WSL.",
    }.get(platform.system(), "Run: sudo apt install g++ (or dnf install gcc-c++)")
    return Checkup("note", "C compiler", "none found; no lesson needs one, but `torch.compile` does", remedy)


def _version(pin: Requirement) -> str | None:
    try:
        return metadata.version(pin.name)
    except metadata.PackageNotFoundError:
        return None


def _held(pin: Requirement) -> bool:
    version = _version(pin)
    return version is not None and pin.specifier.contains(version, prereleases=True)


def _pip(pins: list[Requirement]) -> str:
    wanted = [f"{pin.name}{pin.specifier}" for pin in pins]
    # Every shell would take a range's < and > for redirections.
    quoted = [f'"{text}"' if {"<", ">", "!", "*"} & set(text) else text for text in wanted]
    return f"Run: {subprocess.list2cmdline([sys.executable])} -m pip install {' '.join(quoted)}"


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=180)
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def _cause(done: subprocess.CompletedProcess[str]) -> str:
    lines = done.stderr.strip().splitlines()
    return lines[-1] if lines and done.returncode == 1 else f"it crashed with exit code {done.returncode}"
