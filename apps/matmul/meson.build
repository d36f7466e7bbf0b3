matmul_client = declare_dependency(
  link_with: static_library(
    'matmul-client',
    'client.c',
    'fail.c',
    'link.c',
    include_directories: public_inc,
  ),
  include_directories: project_inc,
)
