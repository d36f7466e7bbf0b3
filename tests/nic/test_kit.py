"""The sorter and the sender that NIC drivers share, without a NIC."""

import pytest


@pytest.mark.parametrize("part", ["sorter", "sender"])
def test_part(run_cmocka, prefix, part):
    run_cmocka(prefix / f"libexec/gpudx-tests/nic-{part}")
