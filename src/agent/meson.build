sources += files(
  'agent.c',
  'api_source.c',
  'ejection_setup.c',
  'events.c',
  'flow_lookup.c',
  'health_setup.c',
  'host_setup.c',
  'node_settings.c',
  'pacer.c',
  'sync.c',
  'sync_report.c',
  'sync_state.c',
)
