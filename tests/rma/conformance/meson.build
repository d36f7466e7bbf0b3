conformance_kernels = []
if nvcc.found()
  conformance_kernels = custom_target(
    input: custom_target(
      input: 'kernels.cu',
      output: 'conformance.fatbin',
      depfile: 'conformance.fatbin.d',
      command: [nvcc, nvcc_args, '-Xfatbin=-compress-all', '-fatbin'],
    ),
    output: 'conformance_kernels.c',
    command: [bin2c, '--const', '--type', 'longlong', '--name', 'conformance_kernels', '@INPUT@'],
    capture: true,
  )
endif

executable(
  'conformance-rma',
  'child.c',
  'ends.c',
  'gpu.c',
  'main.c',
  'script.c',
  'test_calls.c',
  'test_faults.c',
  'test_rounds.c',
  conformance_kernels,
  c_args: nvcc.found() ? '-DHAVE_KERNELS' : [],
  dependencies: harness,
  kwargs: test_install,
)
