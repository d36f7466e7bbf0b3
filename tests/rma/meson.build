# The C programs of the rma suite, named rma-*: test_rma_programs.py runs each.

foreach name : ['control', 'control_gpu', 'fabric']
  executable(
    'rma-' + name.replace('_', '-'),
    'control_ends.c',
    'test_@0@.c'.format(name),
    dependencies: harness,
    kwargs: test_install,
  )
endforeach

subdir('verbs')
subdir('conformance')
