"""Our mlx5 encoders write what the unmodified libmlx5 does, and read completions as it does."""

import pytest


@pytest.mark.parametrize("release", ["installed", "65"])
def test_libmlx5_agrees(request, release, prefix, run_cmocka):
    env = request.getfixturevalue("rdma65")() if release == "65" else {}
    settings = [f"{name}={value}" for name, value in env.items()]
    run_cmocka("env", *settings, prefix / "libexec/gpudx-tests/mlx5-oracle")
