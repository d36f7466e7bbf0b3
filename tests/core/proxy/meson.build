executable('test-proxy', 'rig.c', 'test_proxy.c', dependencies: harness, kwargs: test_install)
executable(
  'test-stager',
  'test_stager.c',
  '../../../drivers/rma/stager.c',
  dependencies: [harness, common],
  kwargs: test_install,
)
