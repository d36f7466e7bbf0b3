foreach name : ['cuda_model', 'faults', 'library', 'network', 'rx', 'text', 'tx', 'url', 'waits']
  executable(
    'test-' + name.replace('_', '-'),
    'test_@0@.c'.format(name),
    dependencies: harness,
    kwargs: test_install,
  )
endforeach

if nvcc.found()
  executable(
    'test-gpu',
    'gpu/test_gpu.c',
    cuda_objects.process('gpu/kernels.cu'),
    dependencies: [harness, cudart],
    kwargs: test_install,
  )
endif

if import('fs').exists('matmul/meson.build')
  subdir('matmul')
endif
