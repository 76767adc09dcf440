"""What can go wrong in a bucket, and when."""

import random
import threading
import time
from dataclasses import dataclass, field
from typing import Any

# The permission that each step of a multipart upload falls under.
PERMISSIONS = {"start": "create", "part": "create", "complete": "create", "abort": "delete"}


@dataclass
class Rule:
    """A fault for the requests that match. The first rule that fires decides.

    `effect` is a status such as `503`, or:

    - `reset`: a read breaks half-way through its body, and a write before it is carried out;
    - `lost`: the request is carried out, and its answer never arrives;
    - `flip`: one bit of an object's bytes arrives flipped;
    - `stall`: nothing happens until the conditions are replaced, and then the connection closes;
    - `hold`: the same, but then the request is carried out.
    """

    effect: str
    # `get`, `list`, `create`, `delete`, or a key of `PERMISSIONS`.
    operation: str | None = None
    # Part of the key, or of the prefix that is listed.
    path: str = ""
    rate: float = 1.0
    # Matching requests to let pass first, and the most to hit after that.
    skip: int = 0
    count: int | None = None
    retry_after: int | None = None

    def fires(self, operation: str, key: str, chance: random.Random) -> bool:
        if self.operation not in (None, operation, PERMISSIONS.get(operation, operation)):
            return False
        if self.path not in key or (self.effect == "flip" and operation != "get"):
            return False
        self.skip -= 1
        if self.skip >= 0 or self.count == 0 or chance.random() >= self.rate:
            return False
        if self.count is not None:
            self.count -= 1
        return True


@dataclass
class Conditions:
    """How one bucket behaves."""

    rules: list[Rule] = field(default_factory=list)
    seed: int = 0
    # Seconds added to each request, and bytes a second for all connections together.
    latency: float = 0
    bandwidth: float | None = None
    # Names in a page of a listing.
    page: int = 1000
    location: str = "US-CENTRAL2"

    def __post_init__(self) -> None:
        self.requests: list[dict[str, Any]] = []
        self.replaced = threading.Event()
        self._chance = random.Random(self.seed)
        self._lock = threading.Lock()
        self._busy_until = 0.0

    @staticmethod
    def parse(fields: dict[str, Any]) -> "Conditions":
        return Conditions([Rule(**rule) for rule in fields.pop("rules", [])], **fields)

    def fault(self, operation: str, key: str) -> Rule | None:
        with self._lock:
            return next((r for r in self.rules if r.fires(operation, key, self._chance)), None)

    def denies(self, permission: str) -> bool:
        return any((rule.effect, rule.operation) == ("403", permission) for rule in self.rules)

    def transfer(self, size: int) -> None:
        """Waits for as long as `size` bytes take, after those that are under way."""
        if self.bandwidth:
            with self._lock:
                now = time.monotonic()
                done = self._busy_until = max(now, self._busy_until) + size / self.bandwidth
            time.sleep(done - now)
