# What the udp:// drivers share. These two lists are part of the driver kit.
net_sources = files('checksum.c', 'datagram.c', 'envelope.c', 'group.c', 'lender.c')
nic_sources = files('endpoint.c', 'nic.c', 'options.c', 'receiver.c', 'sorter.c')

# A plug-in lists `netif` in its 'uses', so that the daemon itself does not need libnl.
netif = dependency('libnl-3.0', required: false, include_type: 'system')
if netif.found()
  netif = declare_dependency(
    link_with: static_library(
      'netif',
      'hops.c',
      'netif.c',
      'rtnl.c',
      'sender.c',
      gnu_symbol_visibility: 'hidden',
      include_directories: project_inc,
      dependencies: netif,
    ),
    dependencies: [netif, threads],
  )
endif
