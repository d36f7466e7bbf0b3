install_headers(
  'gpudx/device.cuh',
  'gpudx/frames.h',
  'gpudx/gpudx.h',
  'gpudx/layout.h',
  'gpudx/packet.h',
  'gpudx/ring.h',
  'gpudx/sync.h',
  'gpudx/types.h',
  subdir: 'gpudx',
)
