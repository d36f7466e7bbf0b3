app_common = declare_dependency(
  link_with: static_library('app-common', 'usage.c', include_directories: project_inc),
  include_directories: project_inc,
)
