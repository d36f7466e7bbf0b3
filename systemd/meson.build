# Below the prefix, whatever libdir is: systemd searches /usr/lib and /usr/local/lib.
config_file = get_option('prefix') / get_option('sysconfdir') / 'gpudx/gpudxd.conf'

configure_file(
  input: 'gpudxd.service.in',
  output: 'gpudxd.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir'), 'config': config_file},
  install_dir: 'lib/systemd/system',
)
install_data(
  'gpudx-gpu-nodes.service',
  'gpudx-mps.service',
  'gpudxd.socket',
  install_dir: 'lib/systemd/system',
)
install_data('dpdk.conf', 'verbs.conf', 'xdp.conf', install_dir: get_option('datadir') / 'gpudx')
install_data('sysctl.conf', rename: '50-gpudxd.conf', install_dir: 'lib/sysctl.d')
install_data('sysusers.conf', rename: 'gpudxd.conf', install_dir: 'lib/sysusers.d')
install_data('tmpfiles.conf', rename: 'gpudxd.conf', install_dir: 'lib/tmpfiles.d')
install_data('udev.rules', rename: '70-gpudxd.rules', install_dir: 'lib/udev/rules.d')

# install_data() would overwrite the administrator's file.
meson.add_install_script(
  'sh',
  '-c',
  'test -e "$DESTDIR$1" || install -D -m 644 "$0" "$DESTDIR$1"',
  files('gpudxd.conf'),
  config_file,
)
