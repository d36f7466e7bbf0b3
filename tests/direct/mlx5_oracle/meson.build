oracle_libraries = [dependency('libibverbs', required: false), dependency('libmlx5', required: false)]
if has_mlx5_model and oracle_libraries[0].found() and oracle_libraries[1].found()
  executable(
    'mlx5-oracle',
    'oracle.c',
    dependencies: [mlx5_model, harness, oracle_libraries],
    kwargs: test_install + {'install_rpath': '$ORIGIN:' + tests_rpath},
  )
endif
