"""A model hub on this machine's loopback, which can be slow, refuse, or stop half-way through a file."""

import hashlib
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.is_awake.wait()
        content = self.server.files.get(self.path.partition("/resolve/")[2].partition("/")[2])
        status = self.server.status if content is not None else 404
        with suppress(ConnectionError):
            self.send_response(status)
            if status == 200 and self.server.is_a_hub:
                self.send_header("X-Repo-Commit", "a" * 40)
                self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
            self.send_header("Content-Length", str(len(content)) if status == 200 else "0")
            self.end_headers()
        return content if status == 200 else b""

    def do_GET(self):
        content = self.do_HEAD()
        with suppress(ConnectionError):
            self.wfile.write(content[: len(content) // 2])
            if content:
                self.server.half_way(self.path)
            self.wfile.write(content[len(content) // 2 :])

    def log_message(self, *_):
        pass


@contextmanager
def serving(files):
    """Every model has these files. Change `status`, `is_a_hub`, `is_awake` or `half_way` to make trouble."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.files, server.status, server.is_a_hub = files, 200, True
        server.is_awake, server.half_way = threading.Event(), lambda path: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.is_awake.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.is_awake.set()
            server.shutdown()
