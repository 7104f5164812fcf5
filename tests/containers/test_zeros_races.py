"""A write through a view takes no lock, so it can come in the middle of any other call."""

import numpy as np

import goreplay
from goreplay.containers import _checkout


def test_a_write_to_part_of_a_row_keeps_what_a_view_wrote_before_it_ended(monkeypatch):
    monkeypatch.setattr(_checkout, "IDLE_BYTES", 1)
    a = goreplay.zeros((3, 2, 40))
    views = [a[1]]

    class Ones:
        """Is converted after the row has been read, when another thread could be running."""

        def __array__(self, dtype=None, copy=None):
            if views:
                views.pop()[0] = 2
            return np.ones(40)

    a[1, 1] = Ones()
    assert a[[1]][0, :, 0].tolist() == [2, 1]
