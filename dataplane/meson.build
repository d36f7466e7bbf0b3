dataplane_lib = static_library('dataplane', 'headers.c', 'lanes.c', 'ring.c', 'rma/proxy.c', dependencies: common, gnu_symbol_visibility: 'hidden')
dataplane = declare_dependency(link_with: dataplane_lib, dependencies: common)

subdir('frames')
