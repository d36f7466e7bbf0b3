executable('test-proxy', 'rig.c', 'test_proxy.c', dependencies: harness, kwargs: test_install)
executable(
  'test-stager',
  'test_stager.c',
  '../../../drivers/rma/stager.c',
  dependencies: [harness, common],
  link_args: '-Wl,--wrap=clock_gettime',
  kwargs: test_install,
)
