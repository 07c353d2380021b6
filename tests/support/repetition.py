"""Leaves the repetitions of a test to `make test-slow`."""

import pytest


def first_is_quick(parameters):
    first, *others = parameters
    return [first, *(pytest.param(each, marks=pytest.mark.slow) for each in others)]
