"""Servers on the loopback address, for the runtime's and the plugin's tests."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

_used_ports = set()


def _create_server(handler):
    """Bind a port that no earlier server used, since QGIS and GDAL cache responses by URL."""
    while (server := ThreadingHTTPServer(("127.0.0.1", 0), handler)).server_port in _used_ports:
        server.server_close()
    _used_ports.add(server.server_port)
    return server


@contextmanager
def serve_http(respond):
    """Yield a server's "host:port". `respond(request)` returns (status, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def send_reply(self):
            status, headers, content = respond(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(content), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

        do_GET = do_HEAD = do_CONNECT = send_reply  # noqa: N815

        def log_message(self, *arguments):
            pass

    with _create_server(Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def create_file_responder(directory):
    """Return a `respond` function that serves `directory`, with range requests."""

    def respond(request):
        path = Path(directory, urlsplit(request.path).path[1:])
        if not path.is_file():
            return 404, {}, b""
        content = path.read_bytes()
        if not (byte_range := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers["Range"] or "")):
            return 200, {"Accept-Ranges": "bytes"}, content
        first, last = int(byte_range[1]), min(int(byte_range[2]), len(content) - 1)
        return (
            206,
            {"Content-Range": f"bytes {first}-{last}/{len(content)}"},
            content[first : last + 1],
        )

    return respond
