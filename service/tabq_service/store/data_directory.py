"""The private Redis's files: detects a full disk, and damage that Redis would not report."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

from tabq_core.errors import Conflict, Unavailable

VARIABLE = "TABQ_PRIVATE_REDIS_DIR"  # the launcher sets it when it has started a private Redis

_AOF_DIRECTORY, _MANIFEST, _RECORD = "appendonlydir", "appendonly.aof.manifest", "sizes.json"

Sizes = dict[str, int]


def find_disk_full_error(min_bytes: int = 2**16) -> Unavailable | None:
    """Return an error if there is a private Redis and its disk has fewer than `min_bytes` free."""
    with suppress(KeyError, OSError):
        if (free := shutil.disk_usage(os.environ[VARIABLE]).free) < min_bytes:
            return Unavailable(f"the disk that holds --data-dir is full ({free:,} bytes free); make room", "disk_full")
    return None


def check_files(data_dir: Path) -> Sizes:
    """Return the expected size of each file. Raises `Conflict` if Redis would ignore one and then overwrite it."""
    sizes, recorded, manifest = (
        _read_sizes(data_dir),
        _read_recorded_sizes(data_dir),
        data_dir / _AOF_DIRECTORY / _MANIFEST,
    )
    listed = manifest.read_text(errors="replace").split() if manifest.exists() else []
    # A rewrite that was cut short leaves an unlisted base beside the listed one, and a first start an empty base.
    unlisted = [
        name
        for name, size in sizes.items()
        if size and name not in listed and (".incr." in name or not (listed or ".1.base." in name))
    ]
    if unlisted:
        raise Conflict(
            f"{manifest} is missing or does not list {', '.join(unlisted)}, so Redis would start without that data. "
            f"Restore the manifest, or all of {data_dir}, from a backup; or give another --data-dir"
        )
    if recorded and not listed:
        raise Conflict(
            f"{manifest} is missing, though Redis has run here. Restore {data_dir} from a backup, "
            "or delete it to start empty"
        )
    return {name: max(size, recorded.get(name, 0)) for name, size in sizes.items()}


def describe_truncations(data_dir: Path, expected: Sizes) -> list[str]:
    """Return a warning for each file shorter than `expected`. Call it after Redis has loaded and truncated them."""
    return [
        f"{data_dir / _AOF_DIRECTORY / name} was cut short, and the updates in its last {expected[name] - size:,} of "
        f"{expected[name]:,} bytes are dropped. A crash in mid-write drops only an update that was never "
        "acknowledged; if there was no crash, restore a backup"
        for name, size in _read_sizes(data_dir).items()
        if size < expected.get(name, 0)
    ]


def record_sizes(data_dir: Path) -> None:
    """Record the files' sizes, which reveal a truncation between two updates that Redis cannot detect."""
    with suppress(OSError):  # on a full disk the older record stays, and files only grow
        temporary_path = data_dir / f"{_RECORD}.new"
        temporary_path.write_text(json.dumps(_read_sizes(data_dir)))
        temporary_path.replace(data_dir / _RECORD)


def _read_recorded_sizes(data_dir: Path) -> Sizes:
    with suppress(OSError, ValueError):
        return dict(json.loads((data_dir / _RECORD).read_text()))
    return {}


def _read_sizes(data_dir: Path) -> Sizes:
    return {
        path.name: path.stat().st_size for path in sorted((data_dir / _AOF_DIRECTORY).glob("appendonly.aof.[0-9]*"))
    }
