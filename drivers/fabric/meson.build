libfabric = dependency('libfabric', version: '>= 1.14', required: false)
plugins += {
  'fabric': {
    'sources': files('address.c', 'connections.c', 'datagrams.c', 'domain.c', 'driver.c', 'transport.c'),
    'uses': [libfabric],
  },
}
