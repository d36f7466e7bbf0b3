common_lib = static_library(
  'common',
  'address.c',
  'cuda.c',
  'error.c',
  'shm.c',
  'text.c',
  'url.c',
  include_directories: project_inc,
  gnu_symbol_visibility: 'hidden',
  dependencies: [threads, dl],
)
common = declare_dependency(
  link_with: common_lib,
  include_directories: project_inc,
  dependencies: [threads, dl],
)
