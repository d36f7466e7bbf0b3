install_headers(
  'gpudx/device.cuh',
  'gpudx/frames.h',
  'gpudx/gpudx.h',
  'gpudx/packet.h',
  'gpudx/ring.h',
  'gpudx/sync.h',
  subdir: 'gpudx',
)
