"""A new worker's peak memory under each of the largest requests, and under all of them. It needs Linux."""

from benchmarks.harness import BenchmarkContext, print_table
from tests.support.harness import Service
from tests.support.large_requests import MIB, build_largest_requests, read_peak_memory, send_concurrently


def run_suite(bench: BenchmarkContext) -> None:
    requests_by_name = build_largest_requests(bench.client, "heavy")
    cases = {name: [request] * (200 if name.startswith("a step") else 10) for name, request in requests_by_name.items()}
    cases["all of these"] = [request for request_list in cases.values() for request in request_list]
    rows = []
    for name, request_list in cases.items():
        with Service(bench.directory / "measured", bench.store.url, workers=1) as service:
            [worker] = service.list_worker_pids()
            idle_bytes, rejected_count = read_peak_memory(worker), send_concurrently(service.url, request_list)
            rows.append([name, len(request_list), rejected_count, idle_bytes // MIB, read_peak_memory(worker) // MIB])
    print_table("One worker's memory", ["Request", "At once", "Got 503", "Idle, MiB", "Peak, MiB"], rows)
