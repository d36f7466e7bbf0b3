"""The EFA model under the unmodified libefa, and libefa as the oracle for <gpudx/efa.cuh>."""

import pytest


@pytest.fixture
def programs(prefix):
    return prefix / "libexec/gpudx-tests"


@pytest.fixture
def with_65(rdma65):
    return ["env", *(f"{name}={value}" for name, value in rdma65().items())]


def test_the_systems_libefa_runs_on_the_model(run_cmocka, programs):
    run_cmocka(programs / "efa-provider")


def test_libefa_65_runs_on_the_model(run_cmocka, programs, with_65):
    run_cmocka(*with_65, programs / "efa-provider", "new")
