"""`pip install git+...`, as a user does it."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import fatbins
import pytest
from python_streams import FORMAT, rows, run_python, vdif

pytestmark = pytest.mark.compiler

ROOT = Path(__file__).parents[2]
ENV = {
    **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": "",
}
# The build tools are this environment's, so that the test needs no network.
PIP_WHEEL = [sys.executable, "-m", "pip", "wheel", "--no-index", "--no-build-isolation"]
QUICK = ["--config-settings=setup-args=" + arg for arg in ("-Dcuda=disabled", "-Dc_args=-O0")]


def run(*command, **options):
    return subprocess.check_output(command, text=True, env=ENV, timeout=170, **options)


def test_a_wheel_from_a_git_url_reads_a_file_and_a_socket(daemon, tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build*", "tests"))
    run("git", "init", "-q", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "-qm", "Test", cwd=source)
    run(*PIP_WHEEL, *QUICK, "--no-cache-dir", f"git+{source.as_uri()}", cwd=tmp_path)
    (wheel,) = tmp_path.glob("gpudx-*-cp3*-abi3-linux_*.whl")

    run(sys.executable, "-m", "venv", "--without-pip", venv)
    python = venv / "bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    shutil.rmtree(source)
    (package,) = venv.glob("lib/*/site-packages/gpudx")
    assert {"py.typed", "_native.pyi"} <= {path.name for path in package.iterdir()}
    needed = run("readelf", "-d", package / "_native.abi3.so")
    assert "libc.so" in needed
    assert "libgpudx" not in needed
    assert "libprotobuf" not in needed

    packets, samples = vdif(4)
    (tmp_path / "a.vdif").write_bytes(packets.tobytes())
    code = f"""
        import gpudx
        for frame in gpudx.open("a.vdif", "{FORMAT}", convert="i8", memory="host", steps=4):
            print(bytes(frame).hex())
    """
    assert run_python(code, python=python, cwd=tmp_path, env=ENV) == samples.tobytes().hex() + "\n"

    code = f"""
        import gpudx, socket
        options = dict(convert="i8", memory="host", steps=4, packets={len(rows(packets))})
        with gpudx.open("udp://127.0.0.1:0", "{FORMAT}", **options) as stream:
            with open("a.vdif", "rb") as file, socket.socket(type=socket.SOCK_DGRAM) as sender:
                while packet := file.read({packets.shape[-1]}):
                    sender.sendto(packet, ("127.0.0.1", stream.ports[0]))
            print(bytes(stream.read(20)).hex())
    """
    env = {**ENV, "GPUDX_SOCKET": str(daemon.socket)}
    assert run_python(code, python=python, cwd=tmp_path, env=env) == samples.tobytes().hex() + "\n"


@pytest.mark.soak
@pytest.mark.timeout(1800)
@pytest.mark.skipif(not shutil.which("nvcc"), reason="no nvcc")
def test_a_default_wheel_serves_sm_80_onward(tmp_path):
    subprocess.run([*PIP_WHEEL, ROOT], env=ENV, cwd=tmp_path, check=True, timeout=1700)
    (wheel,) = tmp_path.glob("gpudx-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        fatbins.check_default(archive.read("gpudx/_native.abi3.so"))


def test_a_missing_dependency_is_named(tmp_path):
    env = {**ENV, "PKG_CONFIG_LIBDIR": str(tmp_path), "PKG_CONFIG_PATH": ""}
    done = subprocess.run([*PIP_WHEEL, ROOT], env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert "apt install libpcap-dev libprotobuf-c-dev" in done.stdout + done.stderr
