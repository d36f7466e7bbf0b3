libxdp = dependency('libxdp', version: '>= 1.3', required: false)
libbpf = dependency('libbpf', version: '>= 1.0', required: false)
bpf_clang = find_program('clang', required: false)

if libxdp.found() and libbpf.found() and bpf_clang.found()
  # The BPF target has no <asm/types.h> of its own.
  multiarch = run_command(meson.get_compiler('c').cmd_array(), '-print-multiarch', check: false)
  system_headers = meson.get_external_property('sys_root', '') + '/usr/include'
  steer = custom_target(
    input: 'steer.bpf.c',
    output: 'steer.bpf.o',
    depend_files: 'grant.h',
    command: [
      bpf_clang,
      ['-target', 'bpf', '-O2', '-g', '-Wall', '-I', meson.project_source_root()],
      ['-idirafter', system_headers / multiarch.stdout().strip()],
      ['-fdebug-compilation-dir=.', '-ffile-prefix-map=@0@=.'.format(meson.project_source_root())],
      ['-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
  steer_bytes = custom_target(
    input: steer,
    output: 'steer_bytes.h',
    command: ['sh', '-c', 'od -An -v -tu1 "$0" | sed "s/[0-9][0-9]*/&,/g"', '@INPUT@'],
    capture: true,
  )
  plugins += {
    'xdp': {
      'sources': [files('driver.c', 'port.c', 'program.c', 'rx.c', 'tx.c'), steer_bytes],
      'uses': [libxdp, libbpf, netif],
    },
  }
else
  summary('xdp', false, section: 'Drivers', bool_yn: true)
endif
doctors += {'xdp': files('doctor.c')}
