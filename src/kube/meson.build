sources += files(
  'api.c',
  'api_source.c',
  'connection.c',
  'credentials.c',
  'event_poster.c',
  'framing.c',
  'kubeconfig.c',
  'listing.c',
  'node_cache.c',
  'proxy.c',
  'reflector.c',
  'token_bucket.c',
)
