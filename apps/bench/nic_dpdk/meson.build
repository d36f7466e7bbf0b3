if libdpdk.found()
  shared_module(
    'bench-dpdk',
    files('card.c', 'link.c', 'packets.c', 'port.c'),
    files('../../matmul/client.c', '../../matmul/fail.c', '../../matmul/transfer.c'),
    name_prefix: '',
    # Without it, a prefetch for writing only fetches a line to share.
    c_args: cc.get_supported_arguments('-mprfchw'),
    gnu_symbol_visibility: 'hidden',
    include_directories: project_inc,
    dependencies: [libdpdk, threads, dl],
    install: true,
    install_dir: bench_scripts,
  )
endif
