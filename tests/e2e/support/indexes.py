"""A pip index and an npm registry on loopback, holding packages that are built here."""

import base64
import contextlib
import gzip
import hashlib
import http.server
import io
import json
import ssl
import subprocess
import threading
import zipfile

from support.archives import entry, tar
from support.basics import CACHE

NPM_12 = "12.2.3"


class Index:
    """Serves `files`. `requests` lists the paths asked for; `status`, if set, answers them all.
    With `login` set, it refuses a request that lacks that Authorization header."""

    def __init__(self, url):
        self.url = url
        self.login = None
        self.lists_hashes = False
        self.settings = {"pip_index": f"{self.url}/simple", "npm_registry": f"{self.url}/npm"}
        self.files = {}
        self.requests = []
        self.status = None

    def downloads(self, name):
        return sum(path.startswith(f"/files/{name}-") for path in self.requests)

    def _add_to_pip(self, name, file, data):
        digest = hashlib.sha256(data).hexdigest()
        fragment = f"#sha256={digest}" if self.lists_hashes else ""
        link = f'<a href="{self.url}/files/{file}{fragment}">{file}</a>'
        self.files[f"/files/{file}"] = data
        self.files[f"/simple/{name}/"] = link.encode()
        return digest

    def add_wheel(self, name, files, **details):
        """Adds version 1.0, and returns its hash."""
        return self._add_to_pip(name, *wheel(name, files, **details))

    def add_sdist(self, name, backend):
        """Adds version 1.0 as source, whose build runs `backend` and then offers the wheel of a
        module that holds `backend`'s variable `found`."""
        file, data = wheel(name, {})
        backend += (
            "\nimport shutil, zipfile\n"
            "def build_wheel(folder, *args, **options):\n"
            f"    with zipfile.ZipFile(shutil.copy({file!r}, folder), 'a') as archive:\n"
            f"        archive.writestr('{name}.py', 'found = ' + repr(found))\n"
            f"    return {file!r}\n"
        )
        project = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
        content = {file: data, "backend.py": backend.encode(), "pyproject.toml": project.encode()}
        archive = tar(*(entry(f"{name}-1.0/{path}", data) for path, data in content.items()))
        self._add_to_pip(name, f"{name}-1.0.tar.gz", gzip.compress(archive))

    def add_npm(self, name, files, **fields):
        """Adds version 1.0.0, and returns its entry for a lockfile."""
        manifest = {"name": name, "version": "1.0.0", **fields}
        files = files | {"package.json": json.dumps(manifest)}
        data = gzip.compress(tar(*(entry(f"package/{p}", t.encode()) for p, t in files.items())))
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        path = f"/files/{name}-1.0.0.tgz"
        version = manifest | {"dist": {"tarball": self.url + path, "integrity": integrity}}
        self.files[path] = data
        self.files[f"/npm/{name}"] = json.dumps(
            {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        ).encode()
        return {
            "version": "1.0.0",
            "resolved": f"{self.url}/elsewhere/{name}/-/{name}-1.0.0.tgz",
            "integrity": integrity,
            "hasInstallScript": "scripts" in fields,
            **{key: fields[key] for key in ("bin", "dependencies") if key in fields},
        }


def wheel(name, files, requires=(), scripts=""):
    """A wheel's file name and bytes."""
    info = f"{name}-1.0.dist-info"
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"]
    metadata += [f"Requires-Dist: {other}\n" for other in requires]
    files = files | {
        f"{info}/METADATA": "".join(metadata),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
        f"{info}/RECORD": "",
    }
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for path, content in files.items():
            archive.writestr(path, content)
    return f"{name}-1.0-py3-none-any.whl", out.getvalue()


def npm_12():
    """The archive of an npm that is newer than Debian's. It is fetched once."""
    archive = CACHE / f"npm-{NPM_12}.tgz"
    if not archive.exists():
        subprocess.run(["npm", "pack", "--silent", f"npm@{NPM_12}"], cwd=CACHE, check=True)
    return archive


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        index = self.server.index
        index.requests.append(self.path)
        status = 401 if self.headers["Authorization"] != index.login else index.status
        body = None if status else index.files.get(self.path)
        self.send_response(status or (404 if body is None else 200))
        self.send_header("Set-Cookie", "session=1")
        self.send_header("Content-Type", "text/html" if "/simple/" in self.path else "text/plain")
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def package_index(certificate=None):
    """With `certificate`, it speaks HTTPS, and writes at that path what a client has to trust."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.index = Index(f"http://127.0.0.1:{server.server_port}")
        if certificate:
            command = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes
                -subj /CN=test -addext subjectAltName=DNS:localhost
                -keyout {certificate}.key -out {certificate}"""
            subprocess.run(command.split(), check=True, capture_output=True)
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, f"{certificate}.key")
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.index = Index(f"https://localhost:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.index
        finally:
            server.shutdown()
