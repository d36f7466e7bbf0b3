stress_kernels = []
if nvcc.found()
  stress_kernels = custom_target(
    input: custom_target(
      input: 'kernels.cu',
      output: 'stress.fatbin',
      depfile: 'stress.fatbin.d',
      command: [nvcc, nvcc_args, '-Xfatbin=-compress-all', '-fatbin'],
    ),
    output: 'stress_kernels.c',
    command: [bin2c, '--const', '--type', 'longlong', '--name', 'stress_kernels', '@INPUT@'],
    capture: true,
  )
endif

stress_models = has_mlx5_model ? {'efa': efa_engine, 'mlx5': connectx_engine} : {}

foreach nic, model : stress_models
  executable(
    'stress-' + nic,
    nic + '.c',
    'stress.c',
    stress_kernels,
    c_args: nvcc.found() ? '-DHAVE_KERNELS' : [],
    dependencies: [harness, model],
    kwargs: test_install,
  )
endforeach
