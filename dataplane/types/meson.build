types_sources = [
  'form.c',
  'form_graph.c',
  'form_image.c',
  'form_layout.c',
  'form_patterns.c',
  'form_rules.c',
  'host.c',
  'host_blocks.c',
  'shape.c',
]

types_lib = static_library(
  'types',
  types_sources,
  dependencies: common,
  gnu_symbol_visibility: 'hidden',
  override_options: 'optimization=3',
)
types = declare_dependency(link_with: types_lib, dependencies: common)
