# Both need rdma-core's headers, and neither its libraries.
has_mlx5_model = cc.has_header_symbol('rdma/mlx5_user_ioctl_cmds.h', 'MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD')
has_mlx5_model = has_mlx5_model and cc.has_header('infiniband/mlx5dv.h')
if not has_mlx5_model
  subdir_done()
endif

connectx_library = static_library(
  'connectx',
  'completions.c',
  'doorbells.c',
  'execute.c',
  'objects.c',
  'threads.c',
  include_directories: project_inc,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
connectx_engine = declare_dependency(
  link_with: connectx_library,
  include_directories: project_inc,
  dependencies: threads,
)

# A program that links this needs '$ORIGIN' in its install_rpath.
mlx5_model = declare_dependency(
  link_with: shared_library(
    'mlx5-model',
    'capabilities.c',
    'device.c',
    'devx.c',
    'devx_cq.c',
    'devx_qp.c',
    'verbs.c',
    name_prefix: '',
    link_whole: connectx_library,
    dependencies: uverbs_model,
    gnu_symbol_visibility: 'hidden',
    install: true,
    install_dir: tests_dir,
  ),
  include_directories: project_inc,
)
