sources += files(
  'cross_zone_backends.c',
  'flow_table.c',
  'meter.c',
  'sampling.c',
  'series.c',
  'service_stats.c',
)
