frames_sources = []
frames_sources += ['convert.c', 'convert_avx2.c']
frames_sources += ['format.c', 'keys.c', 'kind.c', 'survey.c']
subdir('formats')

frames_lib = static_library(
  'frames',
  frames_sources,
  dependencies: [common, m],
  gnu_symbol_visibility: 'hidden',
  override_options: 'optimization=3',
)
frames = declare_dependency(link_with: frames_lib, dependencies: common)
