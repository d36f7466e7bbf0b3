executable(
  'vm-boards',
  'boards.c',
  'bus.c',
  'function.c',
  dependencies: litepcie_model,
  include_directories: project_inc,
  kwargs: test_install,
)
executable('vm-module', 'cases.c', 'rig.c', dependencies: harness, kwargs: test_install)
shared_module(
  'vm-late-free',
  'late_free.c',
  name_prefix: '',
  include_directories: project_inc,
  kwargs: test_install,
)
