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
      'windows.c',
      'works.c',
    ),
    'uses': [verbs],
  },
}
