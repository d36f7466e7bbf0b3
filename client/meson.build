libgpudx = shared_library(
  'gpudx',
  'datapath.c',
  'error.c',
  'gpu.c',
  'queue.c',
  'region.c',
  'sized.c',
  'tenant.c',
  dependencies: [proto],
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
gpudx = declare_dependency(link_with: libgpudx, include_directories: public_inc)

import('pkgconfig').generate(
  name: 'gpudx',
  description: 'Packet queues for GPU kernels, served by gpudxd',
  libraries: ['-L${libdir}', '-lgpudx'],
)
