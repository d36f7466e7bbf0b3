"""Seeded random types against the model: on the host, on the CUDA model and on a GPU."""

import os
import subprocess
import sys

import draws
import pytest
import trials

MIB = 1 << 20
ROUTES = ["gpu:pinned", "pinned:gpu", "gpu:host", "host:gpu"]


@pytest.fixture
def on_model(cuda_model):
    def run(shape, route, first, count, size=0):
        command = [sys.executable, trials.__file__, shape, route, *map(str, (first, count, size))]
        done = subprocess.run(command, env=os.environ | cuda_model, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, f"{count} right\n"), done.stderr

    return run


def test_nested_types_on_the_host():
    trials.run("nested", "host:host", range(3000))


@pytest.mark.parametrize("shape", draws.SHAPES)
def test_shapes_on_the_host(shape):
    trials.run(shape, "host:host", range(20), 2 * MIB)


def test_nested_types_on_the_model(on_model):
    on_model("nested", "gpu:gpu", 3000, 600)


@pytest.mark.parametrize("shape", draws.SHAPES)
def test_shapes_on_the_model(on_model, shape):
    on_model(shape, "gpu:gpu", 100, 6, MIB)


@pytest.mark.parametrize("route", ROUTES)
def test_other_memory_on_the_model(on_model, route):
    on_model("mixed", route, 200 + 2 * ROUTES.index(route), 2, MIB // 2)


@pytest.mark.gpu
def test_nested_types_on_a_gpu():
    trials.run("nested", "gpu:gpu", range(2000))


@pytest.mark.gpu
@pytest.mark.parametrize("shape", draws.SHAPES)
def test_shapes_on_a_gpu(shape):
    trials.run(shape, "gpu:gpu", range(8), MIB)
    trials.run(shape, "gpu:gpu", range(12, 14), 16 * MIB)


@pytest.mark.gpu
@pytest.mark.parametrize("route", ROUTES)
def test_other_memory_on_a_gpu(route):
    first = 100 * ROUTES.index(route)
    trials.run("nested", route, range(first, first + 100))
    trials.run("mixed", route, range(first, first + 2), 4 * MIB)
