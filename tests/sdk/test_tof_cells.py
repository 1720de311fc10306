"""Depth's cells of 2x2 pixels, at sizes that they divide and at sizes that they do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from underglass.compile.depth.windows import Knots, cell_mean, corners, enlarged

pytestmark = pytest.mark.parametrize("size", [(1, 1), (2, 5), (7, 4), (18, 27)])


def test_a_cell_holds_its_own_pixels(size):
    plane = np.random.default_rng(0).random(size, np.float32)
    even = np.pad(plane, [(0, side % 2) for side in size], "reflect")
    expected = [even[row::2, column::2] for row in (0, 1) for column in (0, 1)]
    assert_array_equal(corners(plane), expected)
    assert_allclose(cell_mean(plane), np.mean(expected, axis=0), rtol=1e-6)
    assert_array_equal(enlarged(expected[0], size)[::2, ::2], plane[::2, ::2])


def test_the_knots_keep_an_even_plane(size):
    knots, plane = Knots(*size), np.full(size, 3, np.float32)
    assert_allclose(enlarged(knots.spread(knots.of_pixels(plane)), size), plane, rtol=1e-6)
