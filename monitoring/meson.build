install_data(
  'alerts.yml',
  'alerts_test.yml',
  'dashboard.json',
  install_dir: get_option('datadir') / 'gpudx',
)
