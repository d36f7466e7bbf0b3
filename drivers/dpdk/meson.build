libdpdk = dependency('libdpdk', version: '>= 22.11', required: false, include_type: 'system')
dpdk_sources = files(
  'driver.c',
  'eal.c',
  'filters.c',
  'flow.c',
  'keys.c',
  'memif.c',
  'own/area.c',
  'own/clock.c',
  'own/own.c',
  'own/pool.c',
  'own/rules.c',
  'own/rx.c',
  'own/rx_open.c',
  'own/tx.c',
  'port.c',
  'rx.c',
  'steward.c',
  'tap.c',
  'tx.c',
)
plugins += {
  'dpdk': {
    'sources': dpdk_sources,
    'uses': [libdpdk, netif, declare_dependency(compile_args: '-DALLOW_EXPERIMENTAL_API')],
  },
}
doctors += {'dpdk': files('doctor.c')}
