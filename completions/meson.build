completion_files = {
  'bash': ['@0@', 'bash-completion/completions'],
  'zsh': ['_@0@', 'zsh/site-functions'],
  'fish': ['@0@.fish', 'fish/vendor_completions.d'],
}
build_python = find_program('python3', native: true)

foreach program : ['gpudx', 'gpudx-bench', 'gpudx-matmul', 'gpudxctl', 'gpudxd']
  foreach shell, file : completion_files
    custom_target(
      'complete-@0@-@1@'.format(shell, program),
      input: ['generate.py', 'programs.py'],
      depend_files: '../dataplane/frames/formats/list.h',
      output: file[0].format(program),
      command: [build_python, '-B', '@INPUT0@', shell, program],
      capture: true,
      install: true,
      install_dir: get_option('datadir') / file[1],
    )
  endforeach
endforeach
