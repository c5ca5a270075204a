"""The `tabq` command."""

import io
import sys

import click

from tabq.cli import demo, fit, inspection, sweep, tables, training
from tabq_core.version import VERSION


@click.group(
    commands=[
        demo.demo,
        inspection.agents,
        inspection.show,
        tables.delete,
        training.train,
        training.evaluate,
        sweep.sweep,
        training.plan,
        fit.fit,
        tables.export,
        tables.import_,
        tables.fork,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION)
def main() -> None:
    """Train, inspect and move agents on a tabq service. Start one with `tabq-server`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a Windows pipe is in cp1252, which lacks most characters
