# The C programs of the frames suite, named frames-*: test_frames_programs.py runs each.

executable(
  'frames-convert',
  'decoder.c',
  'test_convert.c',
  dependencies: [harness, frames, m],
  kwargs: test_install,
)
executable('frames-model', 'gpu.c', 'test_model.c', dependencies: harness, kwargs: test_install)

executable('frames-fanout', 'test_fanout.c', dependencies: harness, kwargs: test_install)
executable('frames-file', 'test_file.c', dependencies: harness, kwargs: test_install)
executable(
  'frames-formats',
  'test_formats.c',
  'test_formats_rtp.c',
  'test_formats_spead.c',
  'test_formats_vdif.c',
  'test_formats_vita49.c',
  dependencies: [harness, frames],
  kwargs: test_install,
)
trials = declare_dependency(
  link_with: static_library(
    'trials',
    'decoder.c',
    'gpu.c',
    'oracle.c',
    'script.c',
    'trial.c',
    'wire.c',
    dependencies: harness,
  ),
  dependencies: [harness, m],
)
foreach name : ['assembly', 'assembly_live', 'assembly_rtp']
  executable(
    'frames-' + name.replace('_', '-'),
    'test_@0@.c'.format(name),
    dependencies: trials,
    kwargs: test_install,
  )
endforeach
