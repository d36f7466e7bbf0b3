frames_sources += files(
  'custom.c',
  'raw.c',
  'rtp.c',
  'rtp_video.c',
  'spead.c',
  'spead_descriptor.c',
  'spead_heap.c',
  'vdif.c',
  'vita49.c',
)
