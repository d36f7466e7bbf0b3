# In a folder of its own, since the CUDA model knows the daemon by its name.
executable(
  'gpudxd',
  'driver.c',
  'engine.c',
  objects: gpudxd.extract_all_objects(recursive: false),
  dependencies: daemon_dependencies,
  install: true,
  install_dir: tests_dir / 'dma',
)
