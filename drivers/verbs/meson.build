verbs = dependency('libibverbs', version: '>= 1.12', required: false)
plugins += {
  'verbs': {
    'sources': files(
      'driver.c',
      'links.c',
      'memory.c',
      'messages.c',
      'operations.c',
      'port.c',
      'raw/device.c',
      'raw/nic.c',
      'raw/receiver.c',
      'raw/rx.c',
      'raw/steer.c',
      'raw/tx.c',
      'windows.c',
      'works.c',
    ),
    'uses': [verbs, netif],
  },
}
