"""Shared by the examples: a connection to a service, and table output."""

import os
from contextlib import ExitStack, contextmanager

import tabq


@contextmanager
def open_client(prefix):
    """Yields a client of TABQ_URL, or of a temporary service. Deletes the agents under `prefix` on exit."""
    with ExitStack() as stack:
        url = os.environ.get("TABQ_URL") or stack.enter_context(tabq.local_server())
        client = stack.enter_context(tabq.Client(url))
        client.delete_agents(prefix)  # a killed run may have left trained agents
        stack.callback(client.delete_agents, prefix)
        yield client


def print_table(table):
    print(table.to_string(float_format="{:.2f}".format))
