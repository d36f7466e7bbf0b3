inih = dependency('inih')
ini_args = []
if cc.has_header_symbol('ini.h', 'ini_max_line', dependencies: inih)
  ini_args += '-DHAVE_INI_MAX_LINE'
endif

ini_lib = static_library(
  'ini-syntax',
  'lines.c',
  'outline.c',
  'words.c',
  c_args: ini_args,
  gnu_symbol_visibility: 'hidden',
  dependencies: [common, inih],
)
ini = declare_dependency(link_with: ini_lib, dependencies: [common, inih])
