bench_sources = files(
  '../matmul/openblas.c',
  'daemon.c',
  'datatype.c',
  'datatype_costs.c',
  'datatype_large.c',
  'datatype_layouts.c',
  'datatype_peers.c',
  'datatype_random.c',
  'datatype_recipe.c',
  'datatype_rig.c',
  'direct.c',
  'direct_device.c',
  'echo.c',
  'fairness.c',
  'flood.c',
  'fpga.c',
  'fpga_rivals.c',
  'frames.c',
  'frames_fed.c',
  'frames_script.c',
  'frames_send.c',
  'frames_udp.c',
  'main.c',
  'matmul.c',
  'matmul_large.c',
  'matmul_small.c',
  'mpi.c',
  'mps.c',
  'mps_control.c',
  'nic.c',
  'nic_cable.c',
  'nic_config.c',
  'nic_frames.c',
  'nic_matmul.c',
  'nic_rival.c',
  'nic_small.c',
  'nic_veth.c',
  'ping.c',
  'problems.c',
  'process.c',
  'relay.c',
  'report.c',
  'restart.c',
  'rival.c',
  'rma.c',
  'rma_fabric.c',
  'rma_fabric_bare.c',
  'rma_fabric_ends.c',
  'rma_local.c',
  'rma_typed.c',
  'rma_typed_cutouts.c',
  'role.c',
  'runner.c',
  'settings.c',
  'stream.c',
  'supervisor.c',
  'threads.c',
  'udp.c',
  'udp_rx.c',
  'udp_tx.c',
)
bench_deps = [gpudx, matmul_client, ini, jansson, threads, dl, m]
if nvcc.found()
  bench_sources += [files('../matmul/cublas.c', 'gemm.c', 'gpu.c')]
  bench_sources += files('../../dataplane/rma/proxy.c', 'rma_descriptors.c')
  bench_sources += cuda_objects.process('rma_posting.cu')
  bench_sources += cuda_objects.process('datatype_device.cu', 'echo.cu', 'flow.cu', 'frames_kernels.cu')
  bench_sources += cuda_objects.process('fpga_kernels.cu', 'rma_fabric_pong.cu')
  bench_sources += [files('direct_rings.c'), cuda_objects.process('direct_launch.cu')]
  bench_deps += cudart
endif
if libfabric.found()
  bench_deps += declare_dependency(
    compile_args: '-DHAVE_LIBFABRIC',
    dependencies: [libfabric.partial_dependency(compile_args: true, includes: true), dl],
  )
endif
if libxdp.found() and libbpf.found()
  bench_sources += files('nic_xdp.c', 'nic_xsk.c')
  bench_deps += declare_dependency(compile_args: '-DHAVE_LIBXDP', dependencies: [libxdp, libbpf])
endif

bench_scripts = get_option('libexecdir') / 'gpudx'
install_data('datatype_torch.py', 'frames_spead2.py', 'frames_torch.py', install_dir: bench_scripts)
mpi_programs = get_option('libexecdir') / 'gpudx-mpi'
subdir('mpi')
subdir('nic_dpdk')

executable(
  'gpudx-bench',
  bench_sources,
  c_args: [
    '-DSCRIPT_FOLDER="@0@"'.format(bench_scripts),
    '-DMPI_FOLDER="@0@"'.format(mpi_programs),
    '-DPRELOAD_FOLDER="@0@"'.format(preload_dir),
    '-DTESTS_FOLDER="@0@"'.format(get_option('libexecdir') / 'gpudx-tests'),
    '-DPLUGIN_FOLDER="@0@"'.format(plugin_folder),
  ],
  include_directories: project_inc,
  dependencies: bench_deps,
  install: true,
  install_rpath: program_rpath,
)
