plugins += {
  'litepcie': {
    'sources': [
      files('driver.c', 'keys.c', 'layout.c', 'module.c', 'revocable.c', 'rx.c', 'stock.c', 'tx.c'),
      map_sources,
    ],
    'uses': [jansson],
  },
}
