# `run` builds these with libFuzzer. Any other build only compiles them, so that they keep up.
fuzzing = '-fsanitize=fuzzer-no-link' in get_option('c_args')

# Tracing comparisons would slow the table's sweeps and the products several times over.
fuzz_server = {
  'with': 'server.c',
  'tests': '../core/matmul/plain.c',
  'uses': common,
  'wraps': ['clock_gettime'],
  'c_args': '-fno-sanitize-coverage=trace-cmp',
}
fuzz_targets = {
  'blob': {'tests': '../../daemon/rma/blob.c', 'uses': common},
  'capture': {'tests': file_reader, 'uses': [dataplane, pcap]},
  'chunked': fuzz_server,
  'config': {'uses': config},
  'control': {
    'with': ['choose.c', 'inside.c'],
    'tests': [daemon_sources, '../../daemon/main.c'],
    'uses': daemon_dependencies,
    'wraps': ['ftruncate64', 'getsockopt'],
    'c_args': ['-Dmain=daemon_main', '-Wno-missing-prototypes'],
  },
  'csr': {'tests': map_sources, 'uses': [common, jansson]},
  'datagram': {'tests': net_sources, 'uses': dataplane},
  'formats': {'uses': frames},
  'native': fuzz_server,
  'npy': {'tests': ['../../apps/matmul/npy.c', '../../apps/matmul/fail.c'], 'uses': common},
  'relay': {
    'tests': [relay_sources, '../core/relay/rig.c'],
    'uses': common,
    'wraps': ['clock_gettime', 'usleep'],
  },
  'ring': {
    'with': ['ring_rx.c', 'ring_tx.c'],
    'uses': drivers,
    'wraps': ['getsockopt', 'recvmmsg', 'send', 'sendmmsg', 'setsockopt'],
  },
  'slots': {'tests': '../core/proxy/rig.c', 'uses': common},
  'stream': {'tests': ['../frames/wire.c', '../harness/pattern.c'], 'uses': [gpudx, common]},
  'types': {'uses': [gpudx, common]},
  'url': {'uses': drivers, 'wraps': ['if_nametoindex']},
}

foreach name, target : fuzz_targets
  sources = [name + '.c', target.get('with', [])]
  link_args = ['-fsanitize=fuzzer']
  foreach function : target.get('wraps', [])
    link_args += '-Wl,--wrap=' + function
  endforeach
  if fuzzing
    executable(
      'fuzz-' + name,
      sources + [target.get('tests', [])],
      dependencies: [target['uses'], m],
      c_args: target.get('c_args', []),
      link_args: link_args,
    )
  else
    static_library('fuzz-' + name, sources, dependencies: target['uses'])
  endif
endforeach
