"""The version of tabq, and which versions of the client and the service can work together."""

from tabq_core.errors import Conflict

VERSION = "0.2.0"
_UNSTATED_VERSION = "0.1.0"  # the only release that does not send its version


def describe_mismatch(*, client: object = "", service: object = "") -> str:
    """Compare the other side's version with this one.

    Args:
        client: The client's version, if this is the service. None if the client stated none.
        service: The service's version, if this is the client. None if the service stated none.

    Returns:
        A sentence that names both versions, or an empty string if their major and minor numbers agree.
    """
    client, service = (_UNSTATED_VERSION if each is None else str(each)[:32] or VERSION for each in (client, service))
    if client.split(".")[:2] == service.split(".")[:2]:
        return ""
    return f"the client is tabq {client} and the service is tabq {service}; upgrade the older one"


def check_versions(**other_side: object) -> None:
    """Raise `Conflict` if `describe_mismatch`, given the same argument, finds a mismatch."""
    if mismatch := describe_mismatch(**other_side):
        raise Conflict(f"batches and actors need one release on both sides, but {mismatch}", "incompatible_version")
