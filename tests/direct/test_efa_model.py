"""The EFA model under the unmodified libefa, and libefa as the oracle for efa.cuh."""

import ctypes.util

import pytest


@pytest.fixture
def programs(prefix):
    return prefix / "libexec/gpudx-tests"


@pytest.fixture
def with_65(rdma65):
    return ["env", *(f"{name}={value}" for name, value in rdma65().items())]


@pytest.mark.skipif(not ctypes.util.find_library("efa"), reason="the system has no libefa")
def test_the_systems_libefa_runs_on_the_model(run_cmocka, programs):
    run_cmocka(programs / "efa-provider")


def test_libefa_65_runs_on_the_model(run_cmocka, programs, with_65):
    run_cmocka(*with_65, programs / "efa-provider", "new")


def test_the_engine_enforces_its_rules(run_cmocka, programs):
    run_cmocka(programs / "efa-engine")


def test_kernels_write_what_libefa_writes(run_cmocka, programs, with_65):
    run_cmocka(*with_65, programs / "efa-oracle")
