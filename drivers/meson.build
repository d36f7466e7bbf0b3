relay_sources = files('rma/relay.c', 'rma/relay_control.c', 'rma/relay_receive.c', 'rma/relay_send.c')
map_sources = files(
  'litepcie/map.c',
  'litepcie/map_csv.c',
  'litepcie/map_json.c',
  'litepcie/map_number.c',
)
subdir('net')

# What drivers may call. The daemon holds all of it, and exports it, alone, to plug-ins.
driver_kit = static_library(
  'driver-kit',
  common_sources,
  dataplane_sources,
  net_sources,
  nic_sources,
  relay_sources,
  'memory.c',
  'rma/doorbell.c',
  'rma/stager.c',
  'socket/endpoint.c',
  'socket/options.c',
  c_args: '-fno-semantic-interposition',
  include_directories: project_inc,
)

plugin_folder = get_option('libdir') / 'gpudx'
drivers_lib = static_library(
  'drivers',
  'plugin.c',
  'table.c',
  'local/driver.c',
  'local/port.c',
  'socket/backlog.c',
  'socket/driver.c',
  'socket/fanout.c',
  'socket/rx.c',
  'socket/tx.c',
  c_args: '-DPLUGIN_FOLDER="@0@"'.format(plugin_folder),
  gnu_symbol_visibility: 'hidden',
  include_directories: project_inc,
)
drivers = declare_dependency(
  link_with: drivers_lib,
  link_whole: driver_kit,
  include_directories: project_inc,
  dependencies: [threads, dl],
)

# A plug-in's folder adds NAME: {'sources': files(...), 'uses': [dependencies]} to this, and defines
# `const struct driver NAME_driver`. It is left out if a dependency was not found.
plugins = {}
subdir('dpdk')
subdir('efa')
subdir('fabric')
subdir('litepcie')
subdir('verbs')
subdir('mlx5')
subdir('xdp')

foreach name, plugin : plugins
  is_found = true
  foreach used : plugin['uses']
    is_found = is_found and used.found()
  endforeach
  summary(name, is_found, section: 'Drivers', bool_yn: true)
  if is_found
    shared_module(
      name,
      'plugin_entry.c',
      plugin['sources'],
      name_prefix: '',
      c_args: '-DDRIVER=@0@_driver'.format(name),
      gnu_symbol_visibility: 'hidden',
      include_directories: project_inc,
      dependencies: [plugin['uses'], threads],
      install: true,
      install_dir: plugin_folder,
    )
  endif
endforeach
