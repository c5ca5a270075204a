"""Prometheus metrics, summed over the workers.

Each worker counts in its own part of a block of memory that they share. prometheus_client would keep that in
temporary files, which a cleaner deletes and which kill a worker when their disk fills.
"""

import mmap
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

_BOUNDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0)
_MAX_ROUTES = 64

# A worker's cells are the plain counters, and then for each route its buckets, its seconds and its statuses.
_SECONDS = len(_BOUNDS) + 1
_STATUSES = {status.value: cell for cell, status in enumerate(HTTPStatus, _SECONDS + 1)}
_ROUTE_CELLS = _SECONDS + 1 + len(_STATUSES)


@dataclass
class _Counter:
    cell: int
    name: str
    description: str

    def inc(self, amount: float = 1) -> None:
        _own_cells[self.cell] += amount


_COUNTERS = TRANSITIONS, CONFLICTS, REPLAYS = (
    _Counter(0, "tabq_transitions", "Transitions learned."),
    _Counter(1, "tabq_conflicts", "Commits that lost to another writer and were recomputed."),
    _Counter(2, "tabq_replays", "Writes answered from a receipt, and so not applied twice."),
)
AGENT_GAUGES = {
    "pending_decisions": "Decisions that are not yet learned, in all agents.",
    "expired_decisions": "Decisions that got the default reward or were dropped, in all agents.",
}
_WORKER_CELLS = len(_COUNTERS) + _MAX_ROUTES * _ROUTE_CELLS


def _allocate_cells() -> memoryview[float]:
    return memoryview(mmap.mmap(-1, 8 * _WORKER_CELLS)).cast("d")


_own_cells = _allocate_cells()
_workers = [_own_cells]
_routes = {"other": len(_COUNTERS)}  # where each one's cells begin


def allocate_workers(workers: int) -> None:
    """Allocate shared counters for `workers` processes. Call it before they fork."""
    _workers.extend(_allocate_cells() for _ in range(len(_workers), workers))


def select_worker(worker: int) -> None:
    """Make this process count in the cells of the worker numbered `worker`."""
    global _own_cells
    _own_cells = _workers[worker % len(_workers)]


def add_route(name: str) -> None:
    """Allocate cells for the route `name`. Every worker must add the same routes in the same order."""
    _routes.setdefault(name, len(_COUNTERS) + len(_routes) * _ROUTE_CELLS)


def count_request(route: str, status: int, seconds: float) -> None:
    """Record a request to `route` that was answered with `status` after `seconds`."""
    offset = _routes[route]
    _own_cells[offset + bisect_left(_BOUNDS, seconds)] += 1
    _own_cells[offset + _SECONDS] += seconds
    _own_cells[offset + _STATUSES[status]] += 1


@dataclass
class _Totals(Collector):
    agent_totals: dict[str, int]

    def collect(self) -> Iterator[Metric]:
        for name, total in self.agent_totals.items():
            yield GaugeMetricFamily(f"tabq_{name}", AGENT_GAUGES[name], total)
        totals = [sum(cells) for cells in zip(*_workers)]
        for counter in _COUNTERS:
            yield CounterMetricFamily(counter.name, counter.description, totals[counter.cell])
        requests = CounterMetricFamily("tabq_requests", "Requests answered.", labels=["route", "status"])
        latency = HistogramMetricFamily("tabq_request_seconds", "Time to answer a request.", labels=["route"])
        for route, offset in _routes.items():
            cells = totals[offset : offset + _ROUTE_CELLS]
            for status, cell in _STATUSES.items():
                if cells[cell]:
                    requests.add_metric([route, str(status)], cells[cell])
            if any(cells):
                buckets = zip([*map(str, _BOUNDS), "+Inf"], accumulate(cells[:_SECONDS]))
                latency.add_metric([route], list(buckets), cells[_SECONDS])
        yield from (requests, latency)


def render_metrics(agent_totals: dict[str, int]) -> bytes:
    """Return the totals in Prometheus's text format. `agent_totals` has values for `AGENT_GAUGES`."""
    return generate_latest(_Totals(agent_totals))
