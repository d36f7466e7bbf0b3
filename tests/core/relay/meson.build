executable(
  'test-relay',
  'rig.c',
  'test_relay.c',
  relay_sources,
  dependencies: [harness, common],
  link_args: '-Wl,--wrap=clock_gettime,--wrap=usleep',
  kwargs: test_install,
)
