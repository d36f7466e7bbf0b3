"""The C model of a board, and the kernel module's engine, against the real gateware."""

import pytest

VERILATED = [
    "basic",
    "full",
    pytest.param("quad", marks=pytest.mark.soak),
    pytest.param("renamed", marks=pytest.mark.soak),
]


@pytest.fixture
def programs(prefix):
    return prefix / "libexec/gpudx-tests"


@pytest.mark.parametrize("name", VERILATED)
def test_the_model_matches_the_gateware(run_cmocka, programs, gateware, name):
    run_cmocka(programs / "fpga-oracle", gateware(name), "1", "4")


@pytest.mark.soak
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("name", ["basic", "full"])
def test_the_model_matches_the_gateware_at_length(run_cmocka, programs, gateware, name):
    run_cmocka(programs / "fpga-oracle", gateware(name), "5", "300", timeout=1100)


@pytest.mark.parametrize("name", VERILATED)
def test_the_gateware_has_the_known_edges(run_cmocka, programs, gateware, name):
    run_cmocka(programs / "fpga-edges", gateware(name))


def test_the_model_has_them_on_each_map(run_cmocka, programs, each_design):
    run_cmocka(programs / "fpga-edges", f"map={each_design / 'csr.csv'}")


@pytest.mark.parametrize("options", ["address_bits=32", "interrupts=multi", "interrupts=msix"])
def test_the_model_has_them_on_its_own_maps(run_cmocka, programs, options):
    run_cmocka(programs / "fpga-edges", f"channels=2,{options}")


def test_what_only_the_model_does(run_cmocka, programs):
    run_cmocka(programs / "fpga-extras")


@pytest.mark.parametrize("release", ["202608", "0"])
@pytest.mark.parametrize("name", VERILATED)
def test_the_modules_engine_drives_the_gateware(run_cmocka, programs, gateware, name, release):
    run_cmocka(programs / "fpga-engine", gateware(name), release)


@pytest.mark.parametrize(
    ("release", "quirks"),
    [
        ("202608", "bulk"),
        ("202312", "early_reader"),
        ("202304", "early_reader,early_writer"),
        ("202208", "early_reader,early_writer,no_idle_bit,short_status"),
    ],
)
def test_the_modules_engine_drives_each_release(run_cmocka, programs, release, quirks):
    run_cmocka(programs / "fpga-engine", f"channels=2,interrupts=multi,{quirks}", release)
