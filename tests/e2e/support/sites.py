"""A small internet on loopback: a DNS server, and one web site over HTTP and HTTPS."""

import contextlib
import hashlib
import http.server
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import threading


class Names(socketserver.BaseRequestHandler):
    """Answers from server.zone, and notes each name in server.asked."""

    def handle(self):
        query, channel = self.request
        labels, at = [], 12
        while size := query[at]:
            labels.append(query[at + 1 : at + 1 + size].decode().lower())
            at += 1 + size
        name = ".".join(labels)
        self.server.asked.append(name)
        wants_ipv4 = query[at + 1 : at + 3] == b"\0\1"
        addresses = self.server.zone.get(name, []) if wants_ipv4 else []
        flags = 0x8180 if name in self.server.zone else 0x8183
        reply = query[:2] + struct.pack(">5H", flags, 1, len(addresses), 0, 0) + query[12 : at + 5]
        for address in addresses:
            reply += struct.pack(">3HIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(address)
        channel.sendto(reply, self.client_address)


class Site(http.server.SimpleHTTPRequestHandler):
    """Serves files, describes what is posted to it, and notes each request in server.seen."""

    protocol_version = "HTTP/1.1"

    def __init__(self, request, client, server):
        super().__init__(request, client, server, directory=server.folder)

    def log_message(self, *_):
        pass

    def log_request(self, *_):
        self.server.seen.append(self.path)

    def body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers["Content-Length"]))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def do_POST(self):
        digest = hashlib.sha256(self.body()).hexdigest()
        reply = json.dumps({"hosts": self.headers.get_all("Host"), "sha256": digest}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)


class Greeter(socketserver.BaseRequestHandler):
    """Speaks first, as a mail server does."""

    def handle(self):
        self.request.sendall(self.server.greeting)
        self.request.shutdown(socket.SHUT_WR)
        with contextlib.suppress(OSError):  # To close with input unread would be a reset.
            self.request.makefile("rb").read()


class WebServer(http.server.ThreadingHTTPServer):
    request_queue_size = 512
    tls = None

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # Without the parent's look-up of its own name.

    def finish_request(self, request, client_address):
        with contextlib.suppress(OSError):  # Many clients here are cut off on purpose.
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)


class Sites(contextlib.ExitStack):
    """Starts servers, and stops them all on exit."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.seen = []
        self.asked = []

    def _start(self, server):
        self.enter_context(server)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.shutdown)
        return server.server_address[1]

    def dns(self, zone):
        server = socketserver.UDPServer(("127.0.0.1", 0), Names)
        server.zone, server.asked = zone, self.asked
        return self._start(server)

    def greet(self, greeting):
        server = socketserver.TCPServer(("127.0.0.1", 0), Greeter)
        server.greeting = greeting
        return self._start(server)

    def stall(self, address="127.0.0.1", port=0):
        """A server that is too busy to accept: its queue is full, so a connection times out."""
        server = self.enter_context(socket.create_server((address, port), backlog=0))
        self.enter_context(socket.create_connection(server.getsockname()))
        return server.getsockname()[1]

    def web(self, address="127.0.0.1", port=0, certified=None):
        """With `certified`, it speaks TLS for that name, and self.certificate is to be trusted."""
        server = WebServer((address, port), Site)
        server.folder, server.seen = self.folder, self.seen
        if certified:
            key, certificate = self.folder / "key.pem", self.folder / "certificate.pem"
            command = f"""openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256
                -subj /CN=test -addext subjectAltName=DNS:{certified}
                -keyout {key} -out {certificate}"""
            if not certificate.exists():
                subprocess.run(command.split(), check=True, capture_output=True)
            server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.tls.load_cert_chain(certificate, key)
            self.certificate = certificate.read_text()
        return self._start(server)
