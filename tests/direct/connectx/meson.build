libmlx5 = dependency('libmlx5', version: '>= 1.24', required: false)
if has_mlx5_model and libmlx5.found() and verbs.found()
  executable(
    'connectx-case',
    'crowd.c',
    'devx.c',
    'main.c',
    'verbs.c',
    dependencies: [mlx5_model, libmlx5, verbs],
    install: true,
    install_dir: tests_dir,
    install_rpath: '$ORIGIN',
  )
endif
