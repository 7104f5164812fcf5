"""Memory that Python cannot get from the system by itself."""

from ._bridge import Reservation

__all__ = ["Reservation"]
