sources += files(
  'coverage.c',
  'mark_cleanup.c',
  'mark_plan.c',
  'mark_table.c',
  'mark_write.c',
  'policy_probe.c',
  'shifted_endpoints.c',
  'slice_marker.c',
)
