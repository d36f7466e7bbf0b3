client_types = files(
  'arrays.c',
  'launch.c',
  'listed.c',
  'map.c',
  'move.c',
  'primitives.c',
  'staging.c',
  'strided.c',
  'type.c',
  'view.c',
)
