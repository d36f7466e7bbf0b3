dataplane_lib = static_library('dataplane', 'lanes.c', 'ring.c', dependencies: common)
dataplane = declare_dependency(link_with: dataplane_lib, dependencies: common)

subdir('frames')
