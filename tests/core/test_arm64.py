"""The whole tree builds for arm64, and its rings work there, under qemu-user.

The emulator keeps the host's memory order, so on x86-64 a missing fence does not show.
"""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = [pytest.mark.soak, pytest.mark.compiler, pytest.mark.timeout(3600)]

ROOT = Path(__file__).parents[2]
QEMU = ["qemu-aarch64", "-L", str(ROOT / "build/arm64-root")]
# QEMU 7.2 does not pass these on to the kernel.
BEYOND_QEMU = {
    "ipv4_packets_arrive_whole_with_source_and_time",  # SO_TIMESTAMPNS
    "the_time_is_that_of_arrival_not_of_reading",
    "the_kernels_drops_are_counted",  # SO_MEMINFO
    "a_slow_reader_can_account_for_every_packet",
    "a_slow_reader_can_account_for_trains",
    "a_held_packet_is_never_overwritten",
    "a_kernel_without_gso_and_gro_still_serves",  # seccomp
}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    subprocess.run([ROOT / "scripts/cross"], check=True, timeout=3000)
    copy = tmp_path_factory.mktemp("arm64")
    shutil.copytree(ROOT / "build/arm64/stage", copy, symlinks=True, dirs_exist_ok=True)
    # The tests start the daemon themselves, and the host's kernel may not know to emulate it.
    script = copy / "bin/gpudxd"
    daemon = script.rename(copy / "bin/gpudxd-arm64")
    script.write_text(f'#!/bin/sh\nexec {shlex.join([*QEMU, str(daemon)])} "$@"\n')
    script.chmod(0o755)
    return copy


@pytest.mark.parametrize("name", ["rx", "tx", "waits"])
def test_packet_rings(name, stage, run_cmocka):
    cases = re.findall(r"^TEST\((\w+)\)", (ROOT / f"tests/core/test_{name}.c").read_text(), re.M)
    assert cases
    for case in cases:
        if case not in BEYOND_QEMU:
            run_cmocka(*QEMU, stage / f"libexec/gpudx-tests/test-{name}", case)


@pytest.mark.parametrize("name", ["proxy", "stager", "relay"])
def test_rma_rings(name, stage, run_cmocka):
    run_cmocka(*QEMU, stage / f"libexec/gpudx-tests/test-{name}")
