# The model finds kernels by name, so those of the first descriptor version need a library of their
# own. The namespace is renamed to keep their inline functions apart from the other kernels'.
shared_library(
  'cuda',
  link_whole: model_parts + static_library(
    'conformance-kernels-v1',
    conformance_source,
    cpp_args: kernel_args + ['-DGPUDX_RMA_DESCRIPTOR_VERSION=1', '-Dgpudx=gpudx_v1'],
    kwargs: on_simt,
  ),
  dependencies: [threads, m],
  soversion: 1,
  install: true,
  install_dir: tests_dir / 'cuda-model-v1',
)
