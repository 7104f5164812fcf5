"""Makes a zeros in each of the ways in which it can keep its rows, however small they are."""

from unittest import mock

import goreplay
from goreplay.containers import _layouts


def packed(shape, dtype="float64", **options):
    with mock.patch.object(_layouts, "SMALL_ROW_BYTES", 0):
        return goreplay.zeros(shape, dtype, **options)


def dense(shape, dtype="float64", **options):
    with mock.patch.object(_layouts, "starts_dense", return_value=True):
        return goreplay.zeros(shape, dtype, **options)


def is_dense(array):
    return array._direct is not None
