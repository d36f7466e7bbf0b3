doctor_lib = static_library(
  'doctor',
  'doctor.c',
  'files.c',
  'host.c',
  'links.c',
  'nvidia.c',
  'pci.c',
  'peers.c',
  'probe.c',
  'rdma.c',
  driver_doctor_sources,
  dependencies: [ini, proto, jansson],
)
doctor = declare_dependency(link_with: doctor_lib, dependencies: [ini, proto, jansson])
