"""An asyncio load generator on loopback, cheap enough that the service is the bottleneck."""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

Request = tuple[str, Any]  # path and body


def generate_load(duration_seconds: float, port: int, callers: Sequence[Sequence[Request]]) -> list[list[float]]:
    """Repeats each caller's requests on its own connection, and returns its latencies. Any error raises."""

    async def run_callers() -> list[list[float]]:
        requests = [cycle([_encode_request(*request) for request in caller]) for caller in callers]
        connections = [await asyncio.open_connection("127.0.0.1", port) for _ in callers]
        deadline = time.perf_counter() + duration_seconds
        return await asyncio.gather(
            *(_run_caller(*streams, each, deadline) for streams, each in zip(connections, requests))
        )

    return asyncio.run(run_callers())


def _encode_request(path: str, body: Any) -> bytes:
    text = json.dumps(body, separators=(",", ":"))
    return f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()


async def _run_caller(reader: Any, writer: Any, requests: Iterator[bytes], deadline: float) -> list[float]:
    latencies = []
    while (start_time := time.perf_counter()) < deadline:
        writer.write(next(requests))
        headers = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(headers.split(b"Content-Length: ")[1].split()[0]))
        assert headers.startswith(b"HTTP/1.1 200"), body
        latencies.append(time.perf_counter() - start_time)
    writer.close()
    return latencies


def compute_request_rate(latencies: list[list[float]]) -> float:
    """Returns requests per second. A caller is never idle, so its latencies sum to its run time."""
    return sum(map(len, latencies)) / max(map(sum, latencies))
