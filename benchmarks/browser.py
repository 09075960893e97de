"""What the benchmarks in the browser share: a local server, Chromium, and medians of interleaved rounds."""

import shutil
import statistics
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import click
from playwright.sync_api import Page, sync_playwright

_TURN = """async ([name, milliseconds]) => {
  const call = contenders[name], times = [];
  await call();  // The others have pushed its weights out of the caches.
  for (const end = performance.now() + milliseconds; !times.length || performance.now() < end;) {
    const start = performance.now();
    let calls = 0;
    do {  // The clock ticks every 5 microseconds, so short calls are timed in groups.
      const result = call();
      if (result instanceof Promise) await result;
      calls++;
    } while (performance.now() - start < 1);
    times.push((performance.now() - start) / calls / 1000);
  }
  return times;
}"""


class _Files(SimpleHTTPRequestHandler):
    extensions_map = {".mjs": "text/javascript", ".js": "text/javascript", ".wasm": "application/wasm"}

    def end_headers(self) -> None:
        # An isolated page has a finer clock, and the shared memory that the peers are built for.
        self.send_header("Cross-Origin-Opener-Policy", "same-origin")
        self.send_header("Cross-Origin-Embedder-Policy", "require-corp")
        super().end_headers()

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def chromium_on(folder: Path, links: Mapping[str, Path]) -> Iterator[Page]:
    """Serves `folder` on this machine, with `links` in it, and opens its index.html."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        raise click.ClickException("Chromium is not installed.")
    for name, target in links.items():
        (folder / name).symlink_to(target.resolve())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Files, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            with sync_playwright() as driver:
                browser = driver.chromium.launch(executable_path=program)
                click.echo(f"Chromium {browser.version}")
                page = browser.new_page(base_url=f"http://127.0.0.1:{server.server_port}/")
                page.goto("index.html")
                yield page
        finally:
            server.shutdown()


def medians(page: Page, names: Sequence[str], rounds: int, turn: float = 0.04) -> dict[str, float]:
    """Gives the seconds for one call of each of the page's `contenders`: the median of its turns' medians."""
    seen: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(rounds + 3):
        for name in names:
            seen[name].append(statistics.median(page.evaluate(_TURN, [name, 1000 * turn])))
    # In the first rounds the browser is still optimising the code.
    return {name: statistics.median(times[3:]) for name, times in seen.items()}
