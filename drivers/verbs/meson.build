verbs = dependency('libibverbs', version: '>= 1.12', required: false)
# Ports, memory and addresses, which the mlx5 driver shares.
verbs_basics = files('memory.c', 'port.c', 'wire.c')
plugins += {
  'verbs': {
    'sources': verbs_basics + files(
      'driver.c',
      'links.c',
      'messages.c',
      'operations.c',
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
doctors += {'verbs': files('doctor.c')}
