"""S3, STS, a container's agent and the instance metadata service, as one mock on loopback."""

import contextlib
import datetime
import email.utils
import hashlib
import http.server
import json
import re
import threading
import time
import urllib.parse

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

ROLES = "/latest/meta-data/iam/security-credentials/"
STATIC_KEYS = {"AWS_ACCESS_KEY_ID": "static", "AWS_SECRET_ACCESS_KEY": "secret/of+static"}
WEB_TOKEN = "header.pay+load=.signature"


def loopback_variables(url):
    """Points every AWS endpoint at `url`, so that no default address is ever contacted."""
    names = ("ENDPOINT_URL", "ENDPOINT_URL_S3", "ENDPOINT_URL_STS", "EC2_METADATA_SERVICE_ENDPOINT")
    files = {"AWS_CONFIG_FILE": "/dev/null", "AWS_SHARED_CREDENTIALS_FILE": "/dev/null"}
    return {f"AWS_{name}": url for name in names} | files


class Aws:
    """It checks each signature. `requests` lists what the bucket was asked, and when."""

    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"
        self.env = loopback_variables(self.url) | {"AWS_EC2_METADATA_DISABLED": "false"}
        self.region = "us-east-1"
        self.objects = {}  # From path to content and time of writing.
        self.connections = 0
        self.requests = []
        self.refusals = []  # (status, headers) for the next requests to the bucket.
        self.copy_fails = False
        self.delay_s = 0
        self.issued = []  # The source of each set of keys that was given out.
        self.key_life_s = 3600

    @staticmethod
    def path_of(data):
        return f"/bucket/sha256-{hashlib.sha256(data).hexdigest()}"

    def add(self, data, age_s=0):
        self.objects[self.path_of(data)] = data, time.time() - age_s
        return {"blob": f"sha256:{hashlib.sha256(data).hexdigest()}"}

    def age_s(self, data):
        return time.time() - self.objects[self.path_of(data)][1]

    def listing(self, query):
        """A page of two keys."""
        keys = sorted(path.removeprefix("/bucket/") for path in self.objects)
        keys = [
            key for key in keys if key.startswith(query["prefix"]) and key > query["start-after"]
        ]
        text = f"<IsTruncated>{str(len(keys) > 2).lower()}</IsTruncated>"
        for key in keys[:2]:
            when = time.strftime("%FT%T.000Z", time.gmtime(self.objects[f"/bucket/{key}"][1]))
            text += f"<Contents><Key>{key}</Key><LastModified>{when}</LastModified></Contents>"
        return f"<ListBucketResult>{text}</ListBucketResult>".encode()

    def methods(self):
        return [method for method, _ in self.requests]

    def issue(self, source):
        self.issued.append(source)
        name = f"{source}{len(self.issued)}"
        end = datetime.datetime.fromtimestamp(time.time() + self.key_life_s, datetime.UTC)
        return {
            "AccessKeyId": name,
            "SecretAccessKey": f"secret/of+{name}",
            "Token": f"token/of+{name}=",
            "Expiration": end.strftime("%Y-%m-%dT%H:%M:%SZ"),
        }


def refusal(status, code, headers=()):
    return status, f"<Error><Code>{code}</Code></Error>".encode(), dict(headers)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        self.server.aws.connections += 1
        super().setup()

    def answer_for_keys(self, aws, body):
        form = dict(urllib.parse.parse_qsl(body.decode()))
        has_session = self.headers["X-aws-ec2-metadata-token"] == "session"
        if form.get("WebIdentityToken") == WEB_TOKEN and form["RoleArn"].endswith(":role/a+b"):
            keys = aws.issue("web")
            keys["SessionToken"] = keys.pop("Token")
            text = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
            for tag in ("Credentials", *(form["Action"] + end for end in ("Result", "Response"))):
                text = f"<{tag}>{text}</{tag}>"
        elif self.path == "/agent" and self.headers["Authorization"] == "agent-token":
            text = json.dumps(aws.issue("container"))
        elif (self.command, self.path) == ("PUT", "/latest/api/token"):
            text = "session"
        elif has_session and self.path == ROLES:
            text = "worker"
        elif has_session and self.path == ROLES + "worker":
            text = json.dumps(aws.issue("instance") | {"Code": "Success"})
        else:
            return refusal(403, "AccessDenied")
        return 200, text.encode(), {}

    def check_signature(self, aws):
        pattern = r"Credential=(\w+)/\d+/([\w-]+)/.*SignedHeaders=([^,]+), ?Signature=(\w+)"
        if not (found := re.search(pattern, self.headers["Authorization"] or "")):
            return refusal(403, "AccessDenied")
        name, region, signed, signature = found.groups()
        if region != aws.region:
            return refusal(400, "AuthorizationHeaderMalformed", {"x-amz-bucket-region": aws.region})
        headers = {header: self.headers[header] for header in signed.split(";")}
        request = AWSRequest(self.command, aws.url + self.path, headers)
        request.context["timestamp"] = self.headers["x-amz-date"]
        signer = S3SigV4Auth(Credentials(name, f"secret/of+{name}"), "s3", region)
        text = signer.string_to_sign(request, signer.canonical_request(request))
        token = None if name == "static" else f"token/of+{name}="
        if (
            signer.signature(text, request) != signature
            or headers["host"] not in aws.url
            or headers.get("x-amz-security-token") != token
        ):
            return refusal(403, "SignatureDoesNotMatch")
        return None

    def answer_for_bucket(self, aws, body):
        source = self.headers["x-amz-copy-source"]
        aws.requests.append(("COPY" if source else self.command, time.monotonic()))
        time.sleep(aws.delay_s)
        if aws.refusals:
            status, headers = aws.refusals.pop(0)
            code = "SlowDown" if status == 503 else "TemporaryRedirect"
            return refusal(status, code, {k: v + self.path for k, v in headers.items()})
        if wrong := self.check_signature(aws):
            return wrong
        if source:
            if aws.copy_fails or self.headers["x-amz-metadata-directive"] != "REPLACE":
                return refusal(200, "InvalidRequest")
            body = aws.objects["/" + source.lstrip("/")][0]
        if self.command == "PUT":
            aws.objects[self.path] = body, time.time()
            return 200, b"<CopyObjectResult/>" if source else b"", {}
        if "?list-type=2" in self.path:
            return 200, aws.listing(dict(urllib.parse.parse_qsl(self.path.partition("?")[2]))), {}
        if self.command == "DELETE":
            del aws.objects[self.path]
            return 200, b"", {}
        if self.path not in aws.objects:
            return refusal(404, "NoSuchKey")
        data, written = aws.objects[self.path]
        return 200, data, {"Last-Modified": email.utils.formatdate(written, usegmt=True)}

    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        answer = self.answer_for_bucket if self.path.startswith("/bucket") else self.answer_for_keys
        status, reply, headers = answer(self.server.aws, body)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(reply)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else reply)

    def do_HEAD(self):
        self.do_GET()

    def do_PUT(self):
        self.do_GET()

    def do_DELETE(self):
        self.do_GET()

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def mock_aws():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.aws = Aws(server.server_port)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server.aws
        finally:
            server.shutdown()
