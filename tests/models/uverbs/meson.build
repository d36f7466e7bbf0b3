# For the shared library of a NIC's model, which defines `uverbs_nic`.
uverbs_model = declare_dependency(
  link_whole: static_library(
    'uverbs-model',
    'command.c',
    'device.c',
    'memory.c',
    'node.c',
    'objects.c',
    'sysfs.c',
    include_directories: project_inc,
    gnu_symbol_visibility: 'hidden',
    pic: true,
    build_by_default: false,
  ),
  include_directories: project_inc,
  dependencies: threads,
)
