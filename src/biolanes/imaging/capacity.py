"""Refuses work that can't fit in memory, before it starts."""

from biolanes.errors import InputError
from biolanes.flow.limits import available_memory


def require_memory(size: float, what: str, remedy: str = "") -> None:
    """Raises an InputError, which names `what`, unless `size` bytes are available."""
    if size > (available := available_memory()):
        raise InputError(
            f"{what} is too large for memory: it needs about {size / 1e9:,.1f} GB, "
            f"and {available / 1e9:,.1f} GB is available{remedy and '. ' + remedy}"
        )
