if not has_mlx5_model
  subdir_done()
endif

flexio_inc = [project_inc, include_directories('include')]

shared_library(
  'flexio-model',
  'host.c',
  dpa_host_glue,
  name_prefix: '',
  include_directories: flexio_inc,
  dependencies: [mlx5_model, threads],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: tests_dir,
  install_rpath: '$ORIGIN',
)

# Sanitizers would need more stack than a DPA has. test_dpa.py builds the same for riscv64.
executable(
  'dpa-program',
  'device.c',
  dpa_program,
  c_args: '-DPROXY_ON_DPA',
  include_directories: flexio_inc,
  override_options: ['b_sanitize=none'],
  kwargs: test_install,
)
