conformance_parts = files('child.c', 'ends.c', 'gpu.c', 'script.c')

# The second is a program of the first descriptor version, which the library must go on serving. It
# differs only on EFA. Its kernels are slow to compile, so a build for warnings leaves them out.
first_version = ['-DGPUDX_RMA_DESCRIPTOR_VERSION=1', '-DGPUDX_RMA_NICS=GPUDX_NIC_EFA']
foreach suffix, version : {'': [], '-v1': first_version}
  has_kernels = nvcc.found() and (suffix == '' or not get_option('werror'))
  conformance_kernels = []
  if has_kernels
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
    c_args: version + (has_kernels ? ['-DHAVE_KERNELS'] : []),
    dependencies: harness,
    kwargs: test_install,
  )
endforeach
