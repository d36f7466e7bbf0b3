config_lib = static_library(
  'config',
  'config.c',
  'device_section.c',
  'host.c',
  'parser.c',
  'policy.c',
  'policy_section.c',
  'topology.c',
  'values.c',
  gnu_symbol_visibility: 'hidden',
  dependencies: ini,
)
config = declare_dependency(link_with: config_lib, dependencies: ini)
