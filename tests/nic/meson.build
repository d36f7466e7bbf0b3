if netif.found()
  shared_module(
    'nic-probe',
    'probe.c',
    net_sources,
    name_prefix: '',
    dependencies: [dataplane, netif],
    kwargs: test_install,
  )
endif

executable(
  'nic-lender',
  'test_lender.c',
  '../../drivers/net/lender.c',
  dependencies: [harness, dataplane],
  kwargs: test_install,
)
