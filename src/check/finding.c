#include "check/finding.h"

void add_finding(json_object *report, const char *topic, enum severity severity, const char *format,
                 ...) {
    static const char *const results[] = {
        [FINDING_OK] = "ok", [FINDING_WARNING] = "warning", [FINDING_PROBLEM] = "problem"};
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *text = vformat_string(format, arguments);
    va_end(arguments);
    json_object *finding = document_append(report, "checks");
    document_set_string(finding, "topic", topic);
    document_set_string(finding, "result", results[severity]);
    document_set_string(finding, "text", text);
}
