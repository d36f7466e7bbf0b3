"""The sorter that NIC drivers share, without a NIC."""


def test_sorter(run_cmocka, prefix):
    run_cmocka(prefix / "libexec/gpudx-tests/nic-sorter")
