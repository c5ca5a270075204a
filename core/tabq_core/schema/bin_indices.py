"""Recognizes the states that an agent's bins can produce, as opposed to raw observations."""

from tabq_core.errors import create_field_error
from tabq_core.schema.spec import Spec


def are_bin_indices(spec: Spec, key: bytes) -> bool:
    """Returns whether the agent's bins can produce `key`."""
    return spec.binning is not None and spec.binning.is_row_key(key)


def check_bin_indices(spec: Spec, key: bytes, field: str) -> None:
    """Raises `InvalidRequest`, naming `field`, if the agent has bins that cannot produce `key`."""
    if spec.bins and not are_bin_indices(spec, key):
        expected = "[tiling, bin indices]" if spec.tilings > 1 else "bin indices"
        raise create_field_error(
            field,
            f"must be this agent's {expected} (got {key[:100].decode(errors='ignore')}); "
            "send a raw observation as `observation`",
        )
