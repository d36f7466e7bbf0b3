foreach name : ['config', 'policy', 'topology']
  executable(
    'test-' + name,
    'test_@0@.c'.format(name),
    'sample.c',
    dependencies: [cmocka, config],
    kwargs: test_install,
  )
endforeach

executable('actor', 'actor.c', dependencies: [gpudx, proto], kwargs: test_install)
