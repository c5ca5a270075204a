"""Over 100 faults and a million transitions. Raises if one is lost or duplicated, or a retrying client fails."""

from benchmarks.harness import BenchmarkContext, print_table
from tests.support.chaos import run_failovers, run_faults, run_full_disks, run_long_outages
from tests.support.harness import SmallDisk

REPETITIONS = 10


def run_suite(bench: BenchmarkContext) -> None:
    fault_counts, transitions = run_faults(bench.directory / "faults", 104, 1_000_000)
    scenarios = {"planned_failover": run_failovers, "outage_longer_than_retry_timeout": run_long_outages}
    if SmallDisk.is_supported():
        scenarios["full_disk"] = run_full_disks
    for name, run_scenario in scenarios.items():
        transitions += run_scenario(bench.directory / name, REPETITIONS)
        fault_counts[name] = REPETITIONS
    title = f"{fault_counts.total()} faults, {transitions:,} transitions: none lost, none duplicated"
    print_table(title, ["Fault", "Times"], [[name.replace("_", " "), count] for name, count in fault_counts.items()])
