"""A release's programs, unchanged, on today's headers, library, package and daemon."""

import struct
import sys
import zlib

import pytest
from service.restart.tenants import using

from compat.release import HERE, ROOT, output, parse, render

pytestmark = pytest.mark.compiler

STRICT = ["-Wall", "-Wextra", "-Werror", "-Wno-deprecated-declarations"]
ROWS = range(0, 256, 32)


def sources(pattern):
    paths = sorted(HERE.glob(f"[0-9]*/{pattern}"))
    return pytest.mark.parametrize("source", paths, ids=lambda path: str(path.relative_to(HERE)))


@sources("*.c")
def test_c(source, compile_c, daemon, tmp_path):
    program = compile_c(tmp_path / "tenant", "-std=c17", *STRICT, source, "-lgpudx")
    assert output(program, env=daemon.env) == "ok\n"


@sources("*.cu")
def test_kernel(source, compile_c, start_daemon, cuda_model, prefix, tmp_path):
    daemon = start_daemon(env=cuda_model)
    program = compile_c(
        tmp_path / "kernel",
        *("-std=c++17", f"-I{ROOT}", "-include", HERE / "on_model.h", "-xc++", source),
        *(ROOT / "tests/models/simt/simt.cpp", "-lgpudx", "-l:libcuda.so.1"),
        f"-L{prefix}/libexec/gpudx-tests/cuda-model",
        compiler="g++",
    )
    # The library keeps its staging buffers until the process ends.
    assert output(program, env={**daemon.env, "GPUDX_MODEL_MAY_LEAK": "1"}) == "ok\n"


@sources("*.py")
def test_python(source, daemon):
    assert output(sys.executable, source, env=daemon.env) == "ok\n"


def grafted(recorded, live, start, end):
    """The recorded blob, with those bytes of the live one that name a connection."""
    body = recorded[:start] + live[start:end] + recorded[end:252]
    return body + struct.pack("<I", zlib.crc32(body))


def test_blobs(release, daemon):
    """A blob dies with its connection, but the two ends may run different releases."""
    import numpy as np
    from gpudx import rma

    with using(daemon), rma.Queue(memory="host") as q:
        region, (ours, theirs) = q.region(4096), (q.offer(), q.offer())
        theirs.connect(ours.address)
        key = theirs.export(region)

        def record():
            blobs = {"address": theirs.address, "key": key}
            rows = [(n, f"{i}:{b[i : i + 32].hex()}") for n, b in blobs.items() for i in ROWS]
            return render(rows)

        rows = parse(release.recorded("blobs.txt", record))
        old_address, old_key = (
            bytes.fromhex("".join(row.split(":")[1] for name, row in rows if name == wanted))
            for wanted in ("address", "key")
        )
        assert grafted(old_key, old_key, 0, 0) == old_key
        ours.connect(grafted(old_address, theirs.address, 24, 52))
        place = ours.import_(grafted(old_key, key, 24, 48))
        q.put_value(place + 4088, 0x0807060504030201)
        q.flush()
        assert bytes(np.asarray(region)[4088:]) == bytes(range(1, 9))
