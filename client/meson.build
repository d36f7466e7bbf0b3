pcap = dependency('libpcap')
file_reader = files(
  'file/capture.c',
  'file/flows.c',
  'file/fragments.c',
  'file/raw.c',
  'file/reader.c',
  'file/vdif.c',
)

kernels = []
foreach name : nvcc.found() ? ['frames', 'rma', 'types'] : []
  fatbin = custom_target(
    input: '../dataplane' / name / 'kernels.cu',
    output: name + '.fatbin',
    depfile: name + '.fatbin.d',
    command: [nvcc, nvcc_args, '-Xfatbin=-compress-all', '-fatbin'],
  )
  kernels += custom_target(
    input: fatbin,
    output: name + '_kernels.c',
    command: [bin2c, '--const', '--type', 'longlong', '--name', name + '_kernels', '@INPUT@'],
    capture: true,
  )
endforeach

subdir('types')

# The wheel's static library is not linked, so the script does nothing to it.
version_script = meson.current_source_dir() / 'libgpudx.map'

libgpudx = library(
  'gpudx',
  'datapath.c',
  'error.c',
  'file/file.c',
  'file/name.c',
  file_reader,
  'frames/gpu_mover.c',
  'frames/learning.c',
  'frames/pump.c',
  'frames/source.c',
  'frames/stream.c',
  'frames/surveys.c',
  'frames/view.c',
  'gpu.c',
  'kernels.c',
  kernels,
  'queue.c',
  'region.c',
  'rma/control.c',
  'rma/datapath.c',
  'rma/host.c',
  'rma/memory.c',
  'rma/raw.c',
  'rma/raw_set.c',
  'rma/typed_courier.c',
  'rma/typed_exchange.c',
  'rma/typed_onesided.c',
  'rma/typed_trip.c',
  'sized.c',
  'tenant.c',
  client_types,
  c_args: nvcc.found() ? '-DHAVE_KERNELS' : [],
  dependencies: [dataplane, frames, pcap, proto, types],
  gnu_symbol_visibility: 'hidden',
  link_args: '-Wl,--version-script=' + version_script,
  link_depends: version_script,
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
gpudx = declare_dependency(link_with: libgpudx, include_directories: public_inc)

import('pkgconfig').generate(
  name: 'gpudx',
  description: 'Packet queues for GPU kernels, served by gpudxd',
  libraries: ['-L${libdir}', '-lgpudx'],
)
