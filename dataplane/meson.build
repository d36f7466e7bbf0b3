dataplane_sources = files('headers.c', 'lanes.c', 'ring.c', 'rma/proxy.c')
dataplane_lib = static_library('dataplane', dataplane_sources, dependencies: common, gnu_symbol_visibility: 'hidden')
dataplane = declare_dependency(link_with: dataplane_lib, dependencies: common)

subdir('frames')
subdir('types')
