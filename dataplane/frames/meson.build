frames_sources = [
  'assembler.c',
  'convert.c',
  'convert_avx2.c',
  'cutter.c',
  'format.c',
  'holes.c',
  'host_mover.c',
  'keys.c',
  'kind.c',
  'layout.c',
  'pool.c',
  'tally.c',
  'timeline.c',
  'window.c',
]
subdir('formats')

frames_lib = static_library(
  'frames',
  frames_sources,
  dependencies: [common, m],
  gnu_symbol_visibility: 'hidden',
  override_options: 'optimization=3',
)
frames = declare_dependency(link_with: frames_lib, dependencies: common)
