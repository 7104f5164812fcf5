"""Stored pickles name `Rows` in this module, so it must stay importable from here."""

from .._records.rows import Rows

__all__ = ["Rows"]
