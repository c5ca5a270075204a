"""Releases the spare capacity of orjson's results."""


def trim_buffer(data: bytes) -> bytes:
    """Returns a copy of `data` for long-term storage. Each result of `orjson.dumps` keeps an allocation of 4 KiB."""
    return b"%b" % data
