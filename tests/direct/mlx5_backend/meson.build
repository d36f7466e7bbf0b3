if libmlx5.found()
  executable(
    'mlx5-backend',
    'test_backend.c',
    '../../../dataplane/rma/mlx5.c',
    '../../../dataplane/rma/proxy.c',
    dependencies: harness,
    kwargs: test_install,
  )
endif
