install_headers(
  'gpudx/device.cuh',
  'gpudx/gpudx.h',
  'gpudx/packet.h',
  'gpudx/ring.h',
  'gpudx/sync.h',
  subdir: 'gpudx',
)
