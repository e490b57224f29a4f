"""A mock HTTP server for the working directory's files, with configurable failures.

It runs in a separate process, because GDAL may hold the GIL while it waits for a response.
"""

import http.server
import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

RULES_PATH = Path("rules.json")


@contextmanager
def serve_files():
    """Run the server and yield its base URL. `?file=` in a URL overrides the path."""
    with subprocess.Popen([sys.executable, "-I", __file__], stdout=subprocess.PIPE) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()


def set_server_rules(**rules):
    """Make requests for the file `name` return `status`.

    `times` limits the number of such responses, and `beyond` restricts them to long range reads
    that reach that byte offset. `dated=False` omits the ETag.
    """
    RULES_PATH.write_text(json.dumps(rules))


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        rules = json.loads(RULES_PATH.read_text()) if RULES_PATH.exists() else {}
        url = urlsplit(self.path)
        path = Path(parse_qs(url.query).get("file", [url.path[1:]])[0])
        if not path.is_file():
            return self.send_headers(404)
        content = path.read_bytes()
        range_match = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = map(int, range_match.groups()) if range_match else (0, -1)
        status, remaining_count = rules.get("status"), rules.get("times", 10**6)
        is_long_read = stop - start > 5000 and stop >= rules.get("beyond", 0)
        if (
            path.name == rules.get("name")
            and remaining_count
            and (is_long_read or "beyond" not in rules)
        ):
            set_server_rules(**rules | {"times": remaining_count - 1})
            return self.send_headers(status, content if status == 200 else b"")
        headers = {"ETag": str(os.stat(path).st_mtime_ns)} if rules.get("dated", True) else {}
        if not range_match:
            return self.send_headers(200, content, **headers)
        body = content[start : stop + 1]
        headers["Content-Range"] = f"bytes {start}-{start + len(body) - 1}/{len(content)}"
        return self.send_headers(206, body, **headers)

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def send_headers(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.handle_error = lambda *_: None  # clients disconnect on an unexpected full response
    print(server.server_port, flush=True)
    server.serve_forever()
