libmlx5 = dependency('libmlx5', version: '>= 1.24', required: false)
mlx5_commands = verbs_basics + files('nic.c', 'qp.c')
subdir('dpa')
plugins += {
  'mlx5': {
    'sources': mlx5_commands + dpa_sources + files(
      '../../dataplane/rma/mlx5.c',
      'driver.c',
      'lanes.c',
      'peers.c',
      'windows.c',
    ),
    'uses': [verbs, libmlx5] + dpa_uses,
  },
}
doctors += {'mlx5': files('doctor.c')}
