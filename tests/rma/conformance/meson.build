conformance_parts = files('child.c', 'ends.c', 'gpu.c', 'script.c')

# The second is a program of the first descriptor version, which the library must go on serving.
foreach suffix, version : {'': [], '-v1': ['-DGPUDX_RMA_DESCRIPTOR_VERSION=1']}
  conformance_kernels = []
  if nvcc.found()
    conformance_kernels = custom_target(
      input: custom_target(
        input: 'kernels.cu',
        output: 'conformance@0@.fatbin'.format(suffix),
        depfile: 'conformance@0@.fatbin.d'.format(suffix),
        command: [nvcc, version, nvcc_args, '-Xfatbin=-compress-all', '-fatbin'],
      ),
      output: 'conformance_kernels@0@.c'.format(suffix),
      command: [bin2c, '--const', '--type', 'longlong', '--name', 'conformance_kernels', '@INPUT@'],
      capture: true,
    )
  endif

  executable(
    'conformance-rma' + suffix,
    conformance_parts,
    'main.c',
    'test_calls.c',
    'test_faults.c',
    'test_rounds.c',
    conformance_kernels,
    c_args: version + (nvcc.found() ? ['-DHAVE_KERNELS'] : []),
    dependencies: harness,
    kwargs: test_install,
  )
endforeach
