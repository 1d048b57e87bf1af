"""A web server on loopback that has one file, and misbehaves as it is told to."""

import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zlib import crc32


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.paths.append(self.path)
        if self.path.endswith("/"):  # as a package index
            link = f'<a href="/files/{server.file}">{server.file}</a>'.encode()
            self.begin(200, {"Content-Type": "text/html", "Content-Length": len(link)})
            self.wfile.write(link)
        elif self.path.startswith("/moved/"):
            self.begin(302, {"Location": self.path.replace("moved", "files"), "Content-Length": 0})
        else:
            with suppress(ConnectionError):
                self.send_file(server.mishaps.pop(0) if server.mishaps else None)

    def send_file(self, mishap):
        if isinstance(mishap, int):
            self.begin(mishap, {"Content-Length": 0})
            return
        content = self.server.content
        asked = int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.starts.append(asked)
        first = {"no ranges": 0, "wrong range": asked // 2}.get(mishap, asked)
        headers = {"ETag": f'"{crc32(content)}"', "Content-Length": len(content) - first}
        if first:  # it passes over If-Range, as some servers do
            headers["Content-Range"] = f"bytes {first}-{len(content) - 1}/{len(content)}"
        self.begin(206 if first else 200, headers)
        last = first + len(content) // 4 if mishap in ("cut", "stall") else len(content)
        self.wfile.write(content[first:last])
        if mishap == "stall":
            self.connection.recv(1)  # until the client gives up

    def begin(self, status, headers):
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, str(value))
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def file_server(content, file="model.zip"):
    """Each request for the file meets the next of `mishaps`. `starts` are the offsets asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.file = content, file
        server.mishaps, server.starts, server.paths = [], [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
