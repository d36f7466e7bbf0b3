# Not Meson's cmake module, which would make every build need CMake.
cmake_dir = get_option('prefix') / get_option('libdir') / 'cmake/gpudx'
to_headers = run_command(
  ['realpath', '-ms', '--relative-to', cmake_dir, get_option('prefix') / get_option('includedir')],
  check: true,
)

foreach name : ['gpudx-config.cmake', 'gpudx-config-version.cmake']
  configure_file(
    input: name + '.in',
    output: name,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'TO_HEADERS': to_headers.stdout().strip(),
      'POINTER_SIZE': cc.sizeof('void *'),
    },
    install_dir: cmake_dir,
  )
endforeach
