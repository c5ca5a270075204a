"""Twelve minutes of steady load, longer than the TTL of an idempotency receipt. Requires Linux's /proc."""

from pathlib import Path

from benchmarks.harness import BenchmarkContext, print_table
from benchmarks.load import build_batch_requests, build_step_requests
from benchmarks.load_generator import generate_load

INTERVAL_COUNT, INTERVAL_SECONDS = 12, 60


def _read_resident_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) / 1024


def run_suite(bench: BenchmarkContext) -> None:
    for name in ("shared", "own"):
        bench.create_agent(6, name)
    callers, redis, rows = (
        [*[build_step_requests("shared")] * 4, build_batch_requests("shared"), build_step_requests("own")],
        bench.store.client,
        [],
    )
    for interval in range(1, INTERVAL_COUNT + 1):
        requests = sum(map(len, generate_load(INTERVAL_SECONDS, bench.service.port, callers)))
        receipts = sum(redis.hlen(key) for key in redis.keys("*:receipts:*"))
        workers = sum(map(_read_resident_mib, bench.service.list_worker_pids()))
        rows.append(
            [interval * INTERVAL_SECONDS // 60, requests, workers, receipts, redis.info()["used_memory"] / 2**20]
        )
    print_table("Soak", ["Minute", "Requests", "Workers, MiB", "Receipts", "Redis, MiB"], rows)
