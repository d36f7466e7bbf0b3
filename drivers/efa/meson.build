plugins += {
  'efa': {
    'sources': files(
      '../verbs/memory.c',
      'driver.c',
      'library.c',
      'links.c',
      'messages.c',
      'operations.c',
      'port.c',
      'raw.c',
      'windows.c',
      'works.c',
    ),
    'uses': [
      dependency('libibverbs', version: '>= 1.12', required: false),
      dependency('libefa', version: '>= 1.2', required: false),
    ],
  },
}
doctors += {'efa': files('doctor.c')}
