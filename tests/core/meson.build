foreach name : [
  'cuda_model',
  'faults',
  'library',
  'lifetimes',
  'network',
  'rx',
  'text',
  'tx',
  'url',
  'waits',
]
  executable(
    'test-' + name.replace('_', '-'),
    'test_@0@.c'.format(name),
    dependencies: harness,
    kwargs: test_install,
  )
endforeach

subdir('gpu')
subdir('proxy')
subdir('relay')
if import('fs').exists('matmul/meson.build')
  subdir('matmul')
endif
