# The C programs of the datatype suite. test_datatype_programs.py runs each that is named datatype-*.

foreach name : ['errors', 'forms', 'rules']
  executable('datatype-' + name, 'test_@0@.c'.format(name), dependencies: harness, kwargs: test_install)
endforeach

# test_mpi.py runs these.
foreach name, mpi : mpis
  foreach program, needs : {'import': harness, 'preload': common}
    executable(
      'mpi-@0@-@1@'.format(program, name),
      'mpi_@0@.c'.format(program),
      'mpi_random.c',
      dependencies: [needs, mpi],
      kwargs: test_install,
    )
  endforeach
endforeach
executable('datatype-moves', 'test_moves.c', '../frames/gpu.c', dependencies: harness, kwargs: test_install)

calls = []
if nvcc.found()
  fatbin = custom_target(
    input: 'calls.cu',
    output: 'calls.fatbin',
    depfile: 'calls.fatbin.d',
    command: [nvcc, nvcc_args, '-Xfatbin=-compress-all', '-fatbin'],
  )
  calls = custom_target(
    input: fatbin,
    output: 'calls_kernels.c',
    command: [bin2c, '--const', '--type', 'longlong', '--name', 'calls_kernels', '@INPUT@'],
    capture: true,
  )
endif
executable(
  'type-kernels',
  'test_kernels.c',
  '../frames/gpu.c',
  calls,
  c_args: nvcc.found() ? '-DHAVE_KERNELS' : [],
  dependencies: harness,
  kwargs: test_install,
)
