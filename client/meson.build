pcap = dependency('libpcap')
file_reader = files(
  'file/capture.c',
  'file/flows.c',
  'file/fragments.c',
  'file/reader.c',
  'file/vdif.c',
)

libgpudx = library(
  'gpudx',
  'datapath.c',
  'error.c',
  'file/file.c',
  'file/name.c',
  file_reader,
  'gpu.c',
  'queue.c',
  'region.c',
  'sized.c',
  'tenant.c',
  dependencies: [dataplane, pcap, proto],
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
