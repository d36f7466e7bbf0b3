model_kernels = [
  'apps/gpudx/selftest_kernels.cu',
  'dataplane/frames/kernels.cu',
  'dataplane/rma/kernels.cu',
  'dataplane/types/kernels.cu',
  'tests/datatype/calls.cu',
  'tests/direct/stress/kernels.cu',
  'tests/models/cuda/probes.cu',
]

add_languages('cpp', native: false)
cpp = meson.get_compiler('cpp')

# The sanitizers lose track of fibers, so kernels get checks of their own instead: see kernels.c.
simt_args = ['-fno-sanitize=all', '-fno-exceptions', '-fno-strict-aliasing', '-Wno-unknown-pragmas']
kernel_checks = ['-fsanitize=alignment', '-fsanitize-undefined-trap-on-error']
if cpp.get_id() == 'gcc'
  kernel_checks += [
    '-fsanitize=kernel-address',
    '--param=asan-instrumentation-with-call-threshold=0',
  ]
endif

kernel_sources = []
foreach source : model_kernels
  if import('fs').exists(meson.project_source_root() / source)
    kernel_sources += configure_file(
      input: 'kernel.cpp.in',
      output: source.underscorify() + '.cpp',
      configuration: {'source': source},
    )
  endif
endforeach

on_simt = {
  'include_directories': [project_inc, include_directories('../simt')],
  'gnu_symbol_visibility': 'hidden',
  'override_options': 'cpp_std=c++17',
}

kernel_args = simt_args + kernel_checks
model_parts = [
  static_library(
    'cuda-calls',
    'kernels.c',
    'libcuda.c',
    'memory.c',
    'work.c',
    include_directories: project_inc,
  ),
  static_library('simt', '../simt/simt.cpp', cpp_args: simt_args, kwargs: on_simt),
  static_library('kernels', kernel_sources, cpp_args: kernel_args, kwargs: on_simt),
]
conformance_source = configure_file(
  input: 'kernel.cpp.in',
  output: 'conformance_kernels.cpp',
  configuration: {'source': 'tests/rma/conformance/kernels.cu'},
)

# In a folder of its own, so that nothing loads it by accident.
shared_library(
  'cuda',
  link_whole: model_parts + static_library(
    'conformance-kernels',
    conformance_source,
    cpp_args: kernel_args,
    kwargs: on_simt,
  ),
  dependencies: [threads, m],
  soversion: 1,
  install: true,
  install_dir: tests_dir / 'cuda-model',
)
subdir('v1')

if nvcc.found()
  static_library('cuda-declarations', cuda_objects.process('declarations.cu'))
endif
