dpa_sources = files('links.c', 'supervise.c')
dpa_uses = []
dpa_host_glue = files('flexio_host.c')
dpa_program = files(
  '../../../dataplane/rma/mlx5.c',
  '../../../dataplane/rma/proxy.c',
  'flexio_device.c',
  'thread.c',
)
dpa_includes = ['-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include']

dpacc = find_program('dpacc', '/opt/mellanox/doca/tools/dpacc', required: get_option('dpa'))
flexio = dependency('libflexio', required: get_option('dpa'))
has_doca = dpacc.found() and flexio.found() and cc.has_header_symbol(
  'libflexio/flexio.h',
  'flexio_app_get',
  dependencies: flexio,
  required: get_option('dpa'),
)
summary('dpa doorbell', has_doca, bool_yn: true)
if not has_doca
  subdir_done()
endif

advice = 'The dpa doorbell does not build with this DOCA. To do without it, pass -Ddpa=disabled.'
if not cc.compiles(dpa_host_glue[0], args: dpa_includes, dependencies: flexio, name: 'FlexIO glue')
  error(advice)
endif

dpa_options = [
  '-O2',
  '-ffreestanding',
  '-mcmodel=medany',
  '-DE_MODE_LE',
  '-DFLEXIO_DEV_ALLOW_EXPERIMENTAL_API',
  '-DPROXY_ON_DPA',
]
dpa_archive = custom_target(
  'dpa-program',
  input: dpa_program,
  output: 'gpudx_dpa.a',
  depend_files: files('mailbox.h', '../../../dataplane/rma/mlx5.h', '../../../dataplane/rma/proxy.h'),
  command: [
    ['sh', '-c', '"$@" || { echo "$0" >&2; exit 1; }', advice],
    [dpacc, '@INPUT@', '-o', '@OUTPUT@', '--app-name=gpudx_dpa', '-flto'],
    '-mcpu=nv-dpa-' + ',nv-dpa-'.join(get_option('dpa_arch')),
    '-hostcc=' + cc.cmd_array()[-1],
    '-hostcc-options=-fPIC,-DFLEXIO_ALLOW_EXPERIMENTAL_API',
    '--devicecc-options=' + ','.join(dpa_options + dpa_includes),
  ],
)
dpa_sources += [dpa_host_glue, dpa_archive]
dpa_uses += flexio
