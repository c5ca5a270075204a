"""A SimPy queue that never ends. A job pays only when it is done, long after the decision to admit it.

The reward for a job is its fee less the cost of its time in the system. That ignores the delay it causes to later
jobs, which the agent has to learn.
"""

import random
from itertools import product

import pandas as pd
import simpy
from common import open_client, print_table

PREFIX = "example-queue:"
FEES = {"gold": 20, "basic": 8}
ARRIVAL_RATES = {"gold": 0.8, "basic": 1.2}  # jobs per hour
SERVICE_RATE, WAITING_COST, CAPACITY = 1.0, 2.0, 10  # jobs per hour; cost per job-hour; jobs
UNITS = {"hours": 1, "seconds": 3600}


def simulate_queue(actor, hours, seed, per_hour=1):
    """The clock counts `per_hour` units to an hour."""
    env, rng = simpy.Environment(), random.Random(seed)
    server = simpy.Resource(env)

    def process_job(kind, decision):
        arrival_time = env.now
        with server.request() as request:
            yield request
            yield env.timeout(rng.expovariate(SERVICE_RATE / per_hour))
        decision.reward(FEES[kind] - WAITING_COST * (env.now - arrival_time) / per_hour)

    def generate_arrivals(kind):
        while True:
            yield env.timeout(rng.expovariate(ARRIVAL_RATES[kind] / per_hour))
            jobs = server.count + len(server.queue)
            decision = actor.decide({"kind": kind, "jobs": jobs}, mask=[True, jobs < CAPACITY], time=env.now)
            if decision.action == "admit":
                env.process(process_job(kind, decision))
            else:
                decision.reward(0)

    for kind in FEES:
        env.process(generate_arrivals(kind))
    env.run(hours * per_hour)


def compute_exact_rate(admits):
    """The reward per hour of the policy `admits(kind, jobs)`, from the balance equations of a birth-death chain."""
    weight, total, total_reward = 1.0, 0.0, 0.0
    for jobs in range(CAPACITY + 1):
        admitted = [kind for kind in FEES if jobs < CAPACITY and admits(kind, jobs)]
        total += weight
        total_reward += weight * sum(ARRIVAL_RATES[kind] * compute_expected_profit(kind, jobs) for kind in admitted)
        weight *= sum(ARRIVAL_RATES[kind] for kind in admitted) / SERVICE_RATE
    return total_reward / total


def compute_expected_profit(kind, jobs):
    """What a job that finds `jobs` ahead of it pays, on average."""
    return FEES[kind] - WAITING_COST * (jobs + 1) / SERVICE_RATE


def compute_optimal_rate():
    """The best policy admits each kind of job up to a limit of its own, so try all limits."""
    choices = (dict(zip(FEES, limits)) for limits in product(range(CAPACITY + 1), repeat=len(FEES)))
    return max(compute_exact_rate(lambda kind, jobs, limits=limits: jobs < limits[kind]) for limits in choices)


def train_and_score(agent, hours, seed, per_hour):
    with agent.actor(seed=seed) as actor:
        simulate_queue(actor, hours, seed, per_hour)
    policy = agent.policy()
    return compute_exact_rate(lambda kind, jobs: policy.get({"kind": kind, "jobs": jobs}) == "admit")


def run_experiment(seeds=3, hours=20_000):
    """Each policy's exact reward per hour."""
    rates = {
        "the optimum": compute_optimal_rate(),
        "admit what pays": compute_exact_rate(lambda kind, jobs: compute_expected_profit(kind, jobs) > 0),
    }
    table = {name: [rate] * seeds for name, rate in rates.items()}
    with open_client(PREFIX) as client:
        for objective, unit, seed in product(("average_reward", "discounted"), UNITS, range(seeds)):
            agent = client.create_agent(f"{PREFIX}{objective}:{unit}:{seed}", ["reject", "admit"], objective=objective)
            table.setdefault(f"{objective}, in {unit}", []).append(train_and_score(agent, hours, seed, UNITS[unit]))
    return pd.DataFrame(table).rename_axis("seed").T


if __name__ == "__main__":
    print_table(run_experiment())
