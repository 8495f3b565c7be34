"""The two calls of Confluent's schema registry that Mayfly makes, served on loopback."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PASSWORD = "registry-pass-4711"


class Handler(BaseHTTPRequestHandler):
    def answer(self, status, body):
        text = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    def admitted(self):
        registry = self.server
        registry.requests.append(self.path)
        login = "Basic " + base64.b64encode(f"ann:{PASSWORD}".encode()).decode()
        if self.headers["Authorization"] != login:
            self.answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif registry.outage == "hang up":
            self.close_connection = True
        elif registry.outage:
            self.answer(registry.outage, {"error_code": registry.outage, "message": "Not now"})
        else:
            return True
        return False

    def do_GET(self):
        if self.admitted():
            number = int(self.path.removeprefix("/schemas/ids/"))
            if number in self.server.entries:
                self.answer(200, self.server.entries[number])
            else:
                self.answer(404, {"error_code": 40403, "message": "Schema not found"})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.admitted():
            self.answer(200, {"id": self.server.add(json.loads(body["schema"]))})

    def log_message(self, *_):
        pass


class SchemaRegistry(ThreadingHTTPServer):
    """Set `outage` to an HTTP status or "hang up", and back to None."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://ann:{PASSWORD}@127.0.0.1:{self.server_port}"
        self.entries = {}
        self.requests = []
        self.outage = None
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def add(self, schema, **more):
        entry = {"schema": json.dumps(schema), **more}
        with self.lock:
            known = [number for number, each in self.entries.items() if each == entry]
            number = known[0] if known else 1000 + len(self.entries)
            self.entries[number] = entry
        return number

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
