sources += files(
  'connection_rates.c',
  'control.c',
  'explain.c',
  'exposition.c',
  'health_checks.c',
  'health_metrics.c',
  'health_status.c',
  'http_server.c',
  'metrics.c',
  'outage_report.c',
  'server.c',
  'status.c',
)
