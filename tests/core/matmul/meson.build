installed = {'install': true, 'install_dir': tests_dir, 'install_rpath': tests_rpath}

executable(
  'test-matmul',
  'plain.c',
  'test_matmul.c',
  '../../../apps/matmul/npy.c',
  dependencies: [matmul_client, cmocka, m],
  kwargs: installed,
)
executable('matmul-many', 'many.c', dependencies: matmul_client, kwargs: installed)
executable(
  'matmul-teams',
  matmul_sources,
  matmul_no_gpu,
  c_args: '-DCPU_TEAM_SIZE=3',
  dependencies: matmul_dependencies,
  kwargs: installed,
)
