install_man('gpudx.1')
install_man('gpudx-bench.1', 'gpudx-matmul.1', 'gpudxctl.1', 'gpudxd.8', 'gpudxd.conf.5')
