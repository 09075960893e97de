"""Times a first `loopcraft demo`, and finds its largest process. Targets: 180 s, and 1.5 GB a process.

Run: python benchmarks/demo.py
"""

import contextlib
import sys
import tempfile
import time

import psutil

SECONDS, BYTES = 180, 1.5e9


def main() -> int:
    largest = 0
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        demo = psutil.Popen([sys.executable, "-m", "autograder", "demo", "--out", out])
        while demo.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                for process in (demo, *demo.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        largest = max(largest, process.memory_info().rss)
            time.sleep(1)
        seconds = time.monotonic() - started
    used = psutil.Process().cpu_times()
    print(f"\n{seconds:.0f} s on {psutil.cpu_count()} cores (target {SECONDS} s)")
    print(f"{used.children_user + used.children_system:.0f} CPU seconds")
    print(f"{largest / 1e9:.2f} GB in the largest process, sampled every second (target {BYTES / 1e9} GB)")
    return demo.returncode or int(seconds > SECONDS or largest > BYTES)


if __name__ == "__main__":
    sys.exit(main())
