#include "decode/fields.h"

#include "base/intern.h"

int validate_dns_label(const char *field, const char *string, struct error *error) {
    if (!is_dns_label(string))
        return FAIL(error, "%s \"%s\" must be at most 63 lower-case letters, digits and hyphens",
                    field, string);
    return 0;
}

int parse_enum(const char *field, const char *string, const char *const choices[], size_t count,
               struct error *error) {
    for (size_t i = 0; i < count; i++)
        if (string_is_empty(string) || strings_equal(string, choices[i]))
            return (int)i;
    AUTO_FREE char *list =
        strings_join(&(string_vector){.items = (char **)choices, .count = (uint32_t)count}, ", ");
    return FAIL(error, "%s \"%s\" is not one of %s", field, string, list);
}

int decode_port_number(const char *field, int32_t value, int32_t minimum, uint16_t *number,
                       struct error *error) {
    if (value < minimum || value > UINT16_MAX)
        return FAIL(error, "%s %d is not between 1 and 65535", field, value);
    *number = (uint16_t)value;
    return 0;
}

int decode_port(const char *name, const char *protocol, int32_t number, int32_t node_port,
                port_vector *ports, struct error *error) {
    struct port port;
    if (decode_port_number("port", number, 1, &port.number, error) < 0 ||
        decode_port_number("nodePort", node_port, 0, &port.node_port, error) < 0)
        return -EINVAL;
    int index = PARSE_ENUM(error, "protocol", protocol, "TCP", "UDP", "SCTP");
    if (index < 0 || validate_dns_label("port name", string_or_default(name, ""), error) < 0)
        return -EINVAL;
    port.protocol = port_protocols[index];
    port.name = intern_string(name);
    PUSH(*ports, port);
    return 0;
}
