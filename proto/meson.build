protobuf_c = dependency('libprotobuf-c', static: wheel)
protoc = find_program('protoc-c', 'protoc')
messages = custom_target(
  input: 'gpudx.proto',
  output: ['gpudx.pb-c.c', 'gpudx.pb-c.h'],
  command: [
    protoc,
    '--proto_path=@CURRENT_SOURCE_DIR@',
    '--c_out=@OUTDIR@',
    '@INPUT@',
  ],
)
proto_lib = static_library(
  'proto',
  messages,
  'rpc.c',
  'wire.c',
  gnu_symbol_visibility: 'hidden',
  dependencies: [common, protobuf_c],
)
proto = declare_dependency(
  link_with: proto_lib,
  sources: messages[1],
  dependencies: [common, protobuf_c],
)
install_data('gpudx.proto', install_dir: get_option('datadir') / 'gpudx')
