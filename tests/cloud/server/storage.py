"""moto's S3, with what GCS's XML API does differently."""

import base64
import gzip
import re
import threading
import time
from dataclasses import dataclass, field
from email.message import Message
from urllib.parse import quote, urlencode

import google_crc32c
from moto.moto_server.werkzeug_app import create_backend_app

# moto checks no signature, but keeps private objects from callers who give none.
SIGNATURE = "AWS4-HMAC-SHA256 Credential=test/20240101/us-east-1/s3/aws4_request, Signature=0"
KEPT_HEADERS = ("etag", "last-modified", "content-type", "content-encoding")


@dataclass
class Request:
    method: str
    bucket: str
    key: str
    query: dict[str, str] = field(default_factory=dict)
    headers: Message = field(default_factory=Message)
    body: bytes = b""

    @property
    def is_gcs(self) -> bool:
        return not self.headers.get("authorization", "").startswith("AWS")

    @property
    def operation(self) -> str:
        if "uploadId" in self.query:
            return {"PUT": "part", "POST": "complete"}.get(self.method, "abort")
        if self.method in ("GET", "HEAD"):
            return "get" if self.key else "list"
        return {"PUT": "create", "POST": "start"}.get(self.method, "delete")


@dataclass
class Answer:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def refusal(status: int, code: str) -> Answer:
    return Answer(status, f"<Error><Code>{code}</Code></Error>".encode())


class Storage:
    def __init__(self) -> None:
        self._moto = create_backend_app("s3").test_client(use_cookies=False)
        # moto's preconditions are not atomic by themselves.
        self._lock = threading.RLock()
        # moto takes milliseconds for a range, which is too slow for a benchmark.
        self._objects: dict[tuple[str, str], Answer] = {}
        self._written: dict[tuple[str, str], int] = {}

    def exists(self, request: Request) -> bool:
        return self._object(request).status == 200

    def serve(self, request: Request, limit_rate: bool = False) -> Answer:
        operation, name = request.operation, (request.bucket, request.key)
        if operation == "get":
            return self._read(request)
        with self._lock:
            if operation not in ("create", "complete", "delete"):
                return self._forward(request)
            if request.is_gcs and operation == "delete" and not self.exists(request):
                return self._object(request)
            is_recent = time.time_ns() - self._written.get(name, 0) < 1e9
            is_new = "x-goog-if-generation-match" in request.headers
            if limit_rate and request.is_gcs and operation == "create" and is_recent and not is_new:
                return refusal(429, "SlowDown")
            answer = self._forward(request)
            if answer.status < 300:
                self._objects.pop(name, None)
                if operation != "delete":
                    self._written[name] = time.time_ns()
                    answer.headers["x-goog-generation"] = str(self._written[name] // 1000)
            return answer

    def _forward(self, request: Request) -> Answer:
        passed = ("content-encoding", "if-none-match")
        headers = {name: request.headers[name] for name in passed if name in request.headers}
        headers |= {"authorization": SIGNATURE, "content-type": "application/octet-stream"}
        headers["content-length"] = str(len(request.body))
        if request.headers.get("x-goog-if-generation-match") == "0":
            headers["if-none-match"] = "*"
        path = quote(f"/{request.bucket}/{request.key}" if request.key else f"/{request.bucket}")
        with self._lock:
            got = self._moto.open(
                f"{path}?{urlencode(request.query)}",
                method=request.method,
                headers=headers,
                data=request.body,
            )
            kept = {name: got.headers[name] for name in KEPT_HEADERS if name in got.headers}
            return Answer(got.status_code, got.get_data(), kept)

    def _object(self, request: Request) -> Answer:
        name = (request.bucket, request.key)
        if known := self._objects.get(name):
            return known
        with self._lock:
            answer = self._forward(Request("GET", *name))
            if answer.status == 200:
                crc = base64.b64encode(google_crc32c.value(answer.body).to_bytes(4)).decode()
                answer.headers["x-goog-hash"] = f"crc32c={crc}"
                answer.headers["x-goog-generation"] = str(self._written[name] // 1000)
                self._objects[name] = answer
            return answer

    def _read(self, request: Request) -> Answer:
        whole = self._object(request)
        body = whole.body
        headers = {k: v for k, v in whole.headers.items() if request.is_gcs or "x-goog" not in k}
        if request.is_gcs and headers.get("content-encoding") == "gzip":
            headers["x-goog-stored-content-encoding"] = "gzip"
            if "gzip" not in request.headers.get("accept-encoding", ""):
                del headers["content-encoding"]
                body = gzip.decompress(body)
            return Answer(200, body, headers)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if whole.status != 200 or not wanted:
            return Answer(whole.status, body, headers)
        start, end = int(wanted[1]), min(int(wanted[2] or len(body)) + 1, len(body))
        if start >= len(body):
            return refusal(416, "InvalidRange")
        headers["content-range"] = f"bytes {start}-{end - 1}/{len(body)}"
        return Answer(206, body[start:end], headers)
