"""DPDK is slow to start, so its least telling cases run only with `-m soak`."""

import os

import pytest

from nic.device import ON_GPU

# test_dpdk.py has the first on IPv6 too, and test_steering.py has the second on IPv4.
USUAL_VERSION = {"dpdk": 4, "dpdk-model": 6}


def is_repetition(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    usual = USUAL_VERSION.get(params.get("start_device"))
    if not usual or item.get_closest_marker("gpu") or "malformed" in item.name:
        return False
    return params.get("version", usual) != usual or params.get("form", "vita49") != "vita49"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    if ON_GPU not in os.environ:  # or test_steering.py has chosen already
        for item in filter(is_repetition, items):
            item.add_marker(pytest.mark.soak)
