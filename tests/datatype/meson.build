# The C programs of the datatype suite. test_datatype_programs.py runs each that is named datatype-*.

foreach name : ['rules']
  executable('datatype-' + name, 'test_@0@.c'.format(name), dependencies: harness, kwargs: test_install)
endforeach
