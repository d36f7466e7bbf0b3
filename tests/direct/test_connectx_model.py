"""The model of a ConnectX: libmlx5 runs on it, and each of its rules is seen to fire."""

import os
import signal
import subprocess

import pytest

FLUSHED = "Work Request Flushed Error"


@pytest.fixture
def run(prefix, tmp_path):
    """run("fault cut", "infiniband", FORGIVE="1"): a case with its words, traits, and settings."""

    def run_case(words, traits="", env=None, **settings):
        settings = {f"GPUDX_CONNECTX_{name}": str(value) for name, value in settings.items()}
        settings |= {"GPUDX_UVERBS_TRAITS": traits, "TMPDIR": str(tmp_path)}
        return subprocess.run(
            [prefix / "libexec/gpudx-tests/connectx-case", *words.split()],
            env=os.environ | (env or {}) | settings,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run_case


def output_of(result):
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


@pytest.mark.parametrize("traits", ["", "infiniband no-devx"])
def test_libmlx5_writes_reads_and_adds(run, traits, tmp_path):
    assert output_of(run("traffic", traits)) == ""
    assert not list(tmp_path.iterdir()), "its sysfs is left behind"


@pytest.mark.parametrize("trait", ["", "peermem"])
def test_the_kernel_has_addresses_events_dma_bufs_and_pages_to_share(run, trait):
    assert output_of(run(f"host {trait}", trait)) == ""


@pytest.mark.parametrize("words", ["traffic", "host", "devx mode-1 dma-buf"])
def test_libmlx5_65_runs_too(run, rdma65, words):
    assert output_of(run(words, env=rdma65())) == ""


@pytest.mark.parametrize("words", ["", "read", "add", "local-rights"])
def test_the_last_byte_of_a_region_is_within_reach(run, words):
    assert output_of(run(f"fault {words}")) == "success; success"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("local-key", "local protection error"),
        ("local-pd", "local protection error"),
        ("local-bounds", "local protection error"),
        ("read local-rights", "local protection error"),
        ("add local-rights", "local protection error"),
        ("remote-key", "remote access error"),
        ("remote-pd", "remote access error"),
        ("remote-bounds", "remote access error"),
        ("remote-rights", "remote access error"),
        ("read remote-rights", "remote access error"),
        ("add remote-rights", "remote access error"),
        ("add misaligned", "remote invalid request error"),
        ("closed-qp", "remote invalid request error"),
        ("other-mtu", "remote invalid request error"),
        ("gone", "transport retry counter exceeded"),
        ("cut", "transport retry counter exceeded"),
        ("unready-peer", "transport retry counter exceeded"),
        ("other-peer", "transport retry counter exceeded"),
        ("other-lid", "transport retry counter exceeded"),
    ],
)
def test_libmlx5_reads_an_error_and_then_a_flush(run, words, status):
    assert output_of(run(f"fault {words}", "infiniband")) == f"{status}; {FLUSHED}"


def test_a_file_cuts_the_link(run, tmp_path):
    cut = tmp_path / "cut"
    assert output_of(run("fault", CUT=cut)) == "success; success"
    cut.touch()
    assert output_of(run("fault", CUT=cut)) == f"transport retry counter exceeded; {FLUSHED}"


@pytest.mark.parametrize(
    ("words", "traits"),
    [
        ("", ""),
        ("", "infiniband no-cap-2 no-cq-oi"),
        ("late-record oi", ""),
        ("mode-1 collapsed dma-buf", ""),
        ("mode-2", "no-dbr-ext"),
    ],
)
def test_devx_queues_work(run, words, traits):
    assert output_of(run(f"devx {words}", traits)) == ""


@pytest.mark.parametrize(
    ("words", "syndrome"),
    [("opcode", 0x2), ("short-messages", 0x1), ("revoked", 0x5), ("no-mac", 0x15)],
)
def test_devx_queues_fail(run, words, syndrome):
    assert output_of(run(f"devx {words}", HASTE=1)).startswith(f"syndrome {syndrome:#x} at ")


def test_a_collapsed_queue_keeps_only_the_last_flush(run):
    assert output_of(run("devx opcode collapsed")) == "syndrome 0x5 at 2"


def test_a_forgiven_fault_is_an_error(run):
    assert output_of(run("devx index", FORGIVE=1)) == "syndrome 0x2 at 0"


@pytest.mark.parametrize(
    ("words", "sentence"),
    [
        ("fault other-psn", "sends PSN 0xffff00, but its peer expects 0xffff01"),
        ("devx unready", "rung before it was ready to send"),
        ("fault small-cq", "is overrun: 2 entries were made"),
        ("fault early-cq", "is destroyed while a queue uses it"),
        ("fault early-pd", "a protection domain is destroyed while it is in use"),
        ("fault early-close", "a device is closed with a memory region left"),
        ("fault early-unmap", "unmapped while the NIC could still reach it"),
        ("devx early-umem", "is destroyed while a queue uses it"),
        ("devx other-page", "but its uar_page is"),
        ("devx other-qp", "which has never been"),
        ("devx other-register", "at 0x600, but with send_dbr_mode 0"),
        ("devx other-register mode-1", "at 0x800, but with send_dbr_mode 1"),
        ("devx from-inside mode-1", "from inside the NIC, but with send_dbr_mode 1"),
        ("devx wide", "more than 16 bits"),
        ("devx backwards", "has gone backwards"),
        pytest.param("devx late-record never", "its record stays at 0", marks=pytest.mark.soak),
        ("devx index", "has another index"),
        ("devx number", "names another QP"),
        ("devx empty", "is empty, or longer than what was rung"),
        ("devx opmod", "reserved bits set in its control segment"),
        ("devx reserved", "reserved bits set in its remote segment"),
        ("devx silent", "is overrun: 9 blocks are rung"),
        ("devx hoard", "is overrun: 8 entries were made"),
    ],
)
def test_what_a_nic_would_not_report_aborts(run, words, sentence):
    result = run(words)
    assert result.returncode == -signal.SIGABRT
    assert result.stderr.startswith("mlx5 model: ")
    assert sentence in result.stderr


@pytest.mark.parametrize(
    ("words", "traits", "reason"),
    [
        ("no-eqn", "", "CREATE_CQ is refused: c_eqn"),
        ("outside", "", "CREATE_CQ is refused: its ring ends outside"),
        ("oi", "no-cq-oi", "CREATE_CQ is refused: log_cq_size or oi"),
        ("no-pd", "", "CREATE_QP is refused: pd"),
        ("rlky", "", "CREATE_QP is refused: bit 0x11b is set"),
        ("foreign-uar", "", "CREATE_QP is refused: uar_page"),
        ("mode-1", "no-dbr-ext", "it lacks send_dbr_mode 1"),
        ("mode-2", "no-dbr-int", "it lacks send_dbr_mode 2"),
        ("mode-2 outer-uar", "", "goes with a UAR inside the NIC"),
        ("mode-1 needless-record", "", "has no use for a record"),
        ("", "no-atomics", "RST2INIT_QP is refused: rae"),
        ("skip-init", "", "INIT2RTR_QP is refused: the QP is in state 0"),
        ("no-port", "", "INIT2RTR_QP is refused: RoCE v2"),
        ("", "no-devx", "umem does not hold"),
        ("dma-buf", "no-dma-buf-umem", "umem does not hold"),
    ],
)
def test_commands_are_refused(run, words, traits, reason):
    result = run(f"devx {words}", traits)
    assert result.returncode == 1
    assert reason in result.stderr


@pytest.mark.parametrize(
    ("traits", "said"),
    [("", "int 1 ext 1"), ("no-dbr-int", "int 0 ext 1"), ("no-dbr-ext", "int 1 ext 0")],
)
def test_traits_change_the_capabilities(run, traits, said):
    assert output_of(run("devx capabilities", traits)) == said


def test_commands_are_logged(run, tmp_path):
    output_of(run("devx", LOG=tmp_path / "log"))
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert [(name, text[:4]) for name, text in lines if name != "QUERY_HCA_CAP"] == [
        ("CREATE_CQ", "0400"),
        ("CREATE_QP", "0500"),
        ("RST2INIT_QP", "0502"),
        ("INIT2RTR_QP", "0503"),
        ("RTR2RTS_QP", "0504"),
        ("QUERY_QP", "050b"),
    ]


@pytest.mark.parametrize("words", ["", pytest.param("long", marks=pytest.mark.soak)])
def test_the_engine_runs_alone_on_several_threads(run, words):
    assert output_of(run(f"crowd {words}", THREADS=3)) == ""
