selftest_kernels = []
if nvcc.found()
  selftest_kernels = custom_target(
    input: custom_target(
      input: 'selftest_kernels.cu',
      output: 'selftest.fatbin',
      depfile: 'selftest.fatbin.d',
      command: [nvcc, nvcc_args, '-Xfatbin=-compress-all', '-fatbin'],
    ),
    output: 'selftest_kernels.c',
    command: [bin2c, '--const', '--type', 'longlong', '--name', 'selftest_kernels', '@INPUT@'],
    capture: true,
  )
endif

executable(
  'gpudx',
  'array.c',
  'download.c',
  'input.c',
  'main.c',
  'progress.c',
  'recv.c',
  'selftest.c',
  'selftest_cpu.c',
  'selftest_gpu.c',
  selftest_kernels,
  'send.c',
  'sink.c',
  'stop.c',
  'summary.c',
  c_args: nvcc.found() ? '-DHAVE_KERNELS' : [],
  dependencies: [gpudx, app_common, common, jansson, dl],
  install: true,
  install_rpath: program_rpath,
)
