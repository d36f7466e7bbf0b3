efa_engine = declare_dependency(
  link_with: static_library(
    'efa-engine',
    'completions.c',
    'entries.c',
    'execute.c',
    'objects.c',
    'schedule.c',
    'traits.c',
    include_directories: project_inc,
    dependencies: threads,
    pic: true,
  ),
  dependencies: threads,
)
