#include "drain/connection_io.h"

static enum family get_family(const struct flow *flow) {
    return address_get_family(&flow->backend);
}

void connection_io_init(struct connection_io *io, struct dataplane *dataplane) {
    *io = (struct connection_io){.dataplane = dataplane};
    FOR_EACH_FAMILY(family)
        io->activity_tables[family].family = family;
}

bool connection_io_read_flow(const struct connection_io *io, const struct connection_key *key,
                             struct flow *flow) {
    return conntrack_read_flow(io->dataplane->socket, &key->reply, key->conntrack_zone, flow) ==
               0 &&
           flow_is_open_connection(flow);
}

struct activity connection_io_read_activity(const struct connection_io *io,
                                            const struct flow *flow) {
    if (!flow->is_established || flow->has_unacknowledged_client_data ||
        flow->has_unacknowledged_backend_data)
        return (struct activity){.last_sender = LAST_SENDER_CLIENT};
    return activity_table_read(&io->activity_tables[get_family(flow)], io->dataplane->socket, flow);
}

void connection_io_watch(struct connection_io *io, const struct flow *flow) {
    activity_table_add_backend(&io->activity_tables[get_family(flow)], flow);
}

void connection_io_commit_watches(struct connection_io *io) {
    FOR_EACH_FAMILY(family)
        activity_table_commit(&io->activity_tables[family], io->dataplane->socket);
}

void connection_io_stop_watching(struct connection_io *io) {
    FOR_EACH_FAMILY(family)
        activity_table_delete(&io->activity_tables[family], io->dataplane->socket);
}

bool connection_io_supports_resets(const struct connection_io *io, const struct flow *flow) {
    return resetter_is_enabled(&io->dataplane->resetters[get_family(flow)]);
}

bool connection_io_can_reset(const struct connection_io *io) {
    return resetter_has_capacity(&io->dataplane->resetters[IPV4]) &&
           resetter_has_capacity(&io->dataplane->resetters[IPV6]);
}

void connection_io_reset(struct connection_io *io, const struct flow *flow,
                         struct reset_order order) {
    resetter_reset_now(&io->dataplane->resetters[get_family(flow)], flow, order);
}

void connection_io_report_resets(struct connection_io *io) {
    FOR_EACH_FAMILY(family)
        resetter_request_report(&io->dataplane->resetters[family]);
}
