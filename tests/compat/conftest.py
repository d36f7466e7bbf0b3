"""Each folder here holds one release's surface, and today's build must honour them all.

scripts/test compat -- --record    writes this version's folder, and then checks it
"""

import pytest

from compat.release import HERE, Release, output


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="record this version in tests/compat")


def versions(config):
    found = {folder.name for folder in HERE.glob("[0-9]*")}
    return sorted(found | {recording(config)} - {None})


def recording(config):
    return output("gpudxctl", "--version").split()[1] if config.getoption("record") else None


def pytest_generate_tests(metafunc):
    if "release" in metafunc.fixturenames:
        new = recording(metafunc.config)
        releases = [Release(HERE / name, name == new) for name in versions(metafunc.config)]
        metafunc.parametrize("release", releases, ids=lambda release: release.folder.name)


@pytest.fixture(scope="session")
def compile_c(prefix):
    """compile_c(program, *arguments) builds against the install, and returns `program`."""

    def run(program, *arguments, compiler="gcc", **options):
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        output(compiler, *paths, *arguments, "-o", program, **options)
        return program

    return run
