inih = dependency('inih')
config_args = []
if cc.has_header_symbol('ini.h', 'ini_max_line', dependencies: inih)
  config_args += '-DHAVE_INI_MAX_LINE'
endif

config_lib = static_library(
  'config',
  'config.c',
  'host.c',
  'lines.c',
  'outline.c',
  'policy.c',
  'topology.c',
  'values.c',
  'words.c',
  c_args: config_args,
  gnu_symbol_visibility: 'hidden',
  dependencies: [common, inih],
)
config = declare_dependency(link_with: config_lib, dependencies: [common, inih])
