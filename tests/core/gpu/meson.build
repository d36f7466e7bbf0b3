if nvcc.found()
  executable(
    'test-gpu',
    'test_gpu.c',
    cuda_objects.process('kernels.cu'),
    dependencies: [harness, cudart],
    kwargs: test_install,
  )
endif

# The same tests and kernels on the models. The sanitizers lose track of fibers.
if get_option('b_sanitize') == 'none' and add_languages('cpp', required: false, native: false)
  executable(
    'test-gpu-model',
    'test_gpu.c',
    'kernels_on_cpu.cpp',
    '../../models/simt/simt.cpp',
    c_args: '-DON_MODELS',
    cpp_args: ['-fno-strict-aliasing', '-Wno-unknown-pragmas'],
    include_directories: '../../models/simt',
    override_options: 'cpp_std=c++17',
    dependencies: harness,
    kwargs: test_install,
  )
endif
