executable(
  'test-text',
  'test_text.c',
  dependencies: [common, cmocka],
  install: true,
  install_dir: tests_dir,
  install_rpath: tests_rpath,
)

if import('fs').exists('matmul/meson.build')
  subdir('matmul')
endif
