sources += files(
  'finding_table.c',
  'findings.c',
  'node_index.c',
  'summary.c',
  'survey_schedule.c',
)
