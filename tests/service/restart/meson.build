far = declare_dependency(sources: files('far.c'), dependencies: harness)

executable('restart-host', 'host.c', dependencies: far, kwargs: test_install)
shared_module('mishaps', 'mishaps.c', name_prefix: '', dependencies: dl, kwargs: test_install)

if nvcc.found()
  executable(
    'restart-gpu',
    'gpu.c',
    cuda_objects.process('../../core/gpu/kernels.cu'),
    dependencies: [far, cudart],
    kwargs: test_install,
  )
endif

# The same on the models. The sanitizers lose track of fibers.
if get_option('b_sanitize') == 'none' and add_languages('cpp', required: false, native: false)
  executable(
    'restart-gpu-model',
    'gpu.c',
    '../../core/gpu/kernels_on_cpu.cpp',
    '../../models/simt/simt.cpp',
    c_args: '-DON_MODELS',
    cpp_args: ['-fno-strict-aliasing', '-Wno-unknown-pragmas'],
    include_directories: '../../models/simt',
    override_options: 'cpp_std=c++17',
    dependencies: far,
    kwargs: test_install,
  )
endif
