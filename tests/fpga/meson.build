executable(
  'fpga-map',
  'map_query.c',
  map_sources,
  dependencies: [common, jansson],
  kwargs: test_install,
)

if nvcc.found()
  executable(
    'fpga-echo',
    'echo.c',
    cuda_objects.process('../core/gpu/kernels.cu'),
    dependencies: [harness, cudart],
    kwargs: test_install,
  )
endif

# The same on the models. The sanitizers lose track of fibers.
if get_option('b_sanitize') == 'none' and add_languages('cpp', required: false, native: false)
  executable(
    'fpga-echo-model',
    'echo.c',
    '../core/gpu/kernels_on_cpu.cpp',
    '../models/simt/simt.cpp',
    c_args: '-DON_MODELS',
    cpp_args: ['-fno-strict-aliasing', '-Wno-unknown-pragmas'],
    include_directories: '../models/simt',
    override_options: 'cpp_std=c++17',
    dependencies: harness,
    kwargs: test_install,
  )
endif
shared_module(
  'litepcie-bare',
  'bare.c',
  name_prefix: '',
  dependencies: litepcie_model,
  kwargs: test_install,
)
