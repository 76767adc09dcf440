"""The HTTP side: control requests, faults, and a stand-in for Google's metadata server."""

import contextlib
import json
import socket
import struct
import time
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, unquote

from .faults import Conditions, Rule
from .storage import Answer, Request, Storage, refusal

CODES = {401: "AuthenticationRequired", 403: "AccessDenied", 429: "SlowDown"}
METADATA = {
    "v1/instance/zone": b"projects/1/zones/us-central2-b",
    "v1/instance/service-accounts/default/token": b'{"access_token":"machine","expires_in":3600}',
}


class Service:
    def __init__(self) -> None:
        self.storage = Storage()
        self.conditions: dict[str, Conditions] = {}

    def configure(self, bucket: str, conditions: Conditions) -> None:
        old = self.conditions.get(bucket)
        self.conditions[bucket] = conditions
        if old:
            old.replaced.set()
        else:
            self.storage.serve(Request("PUT", bucket, ""))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, service: Service, is_backdoor: bool, *call: Any) -> None:
        self.service, self.is_backdoor = service, is_backdoor
        if not is_backdoor:
            call[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Tests kill their clients.
        with contextlib.suppress(ConnectionError):
            super().__init__(*call)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def respond(self) -> None:
        path, _, query = self.path.partition("?")
        bucket, _, key = unquote(path[1:]).partition("/")
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionResetError
        fields = dict(parse_qsl(query, keep_blank_values=True))
        request = Request(self.command, bucket, key, fields, self.headers, body)
        if bucket == "_control" and self.command == "PUT":
            self.service.configure(key, Conditions.parse(json.loads(body)))
            self.send(Answer(200))
        elif bucket == "_control":
            self.send(Answer(200, json.dumps(self.service.conditions[key].requests).encode()))
        elif bucket == "computeMetadata":
            self.send(Answer(200, METADATA[key]))
        elif bucket == "storage" and key.endswith("/storageLayout"):
            location = self.service.conditions[key.split("/")[2]].location
            self.send(Answer(200, json.dumps({"location": location}).encode()))
        elif self.is_backdoor or bucket not in self.service.conditions:
            self.send(self.service.storage.serve(request))
        else:
            self.suffer(request, self.service.conditions[bucket])

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = respond

    def suffer(self, request: Request, conditions: Conditions) -> None:
        operation, storage = request.operation, self.service.storage
        key = request.key or request.query.get("prefix", "")
        rule = conditions.fault(operation, key) or Rule("")
        entry: dict[str, Any] = {"operation": operation, "key": key, "effect": rule.effect}
        entry |= {"status": 0, "bytes": 0, "authorization": self.headers.get("authorization", "")}
        conditions.requests.append(entry)
        time.sleep(conditions.latency)
        if rule.effect in ("stall", "hold"):
            conditions.replaced.wait()
        is_read = operation in ("get", "list")
        if rule.effect == "stall" or (rule.effect == "reset" and not is_read):
            self.reset()
        conditions.transfer(len(request.body))
        if operation == "list":
            request.query.setdefault("max-keys", str(conditions.page))
        if rule.effect.isdigit():
            answer = refusal(int(rule.effect), CODES.get(int(rule.effect), "Injected"))
            if rule.retry_after:
                answer.headers["retry-after"] = str(rule.retry_after)
        elif operation == "create" and conditions.denies("delete") and storage.exists(request):
            answer = refusal(403, CODES[403])
        else:
            answer = storage.serve(request, limit_rate=True)
        entry |= {"status": answer.status, "bytes": len(request.body) + len(answer.body)}
        if rule.effect == "lost":
            self.reset()
        if rule.effect == "flip" and answer.status < 300 and answer.body:
            damaged = bytearray(answer.body)
            damaged[len(conditions.requests) * 7919 % len(damaged)] ^= 4
            answer.body = bytes(damaged)
        conditions.transfer(len(answer.body))
        self.send(answer, is_cut=rule.effect == "reset")

    def send(self, answer: Answer, is_cut: bool = False) -> None:
        self.send_response_only(answer.status)
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(answer.body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(answer.body[: len(answer.body) // 2] if is_cut else answer.body)
        if is_cut:
            self.reset()

    def reset(self) -> None:
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        raise ConnectionResetError
