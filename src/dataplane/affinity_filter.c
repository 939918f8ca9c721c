#include "dataplane/affinity_filter.h"

#include "dataplane/elements.h"

static frontend_vector list_selected_backends(const struct table *table) {
    frontend_vector backends = {};
    FOR_EACH_HASHED(installed, table->frontends) {
        if (!installed->state.record_affinity)
            continue;
        const struct port_plan *plan = installed->state.layout->plan;
        FOR_EACH_IN(backend, &plan->backends[0], plan->backend_count)
            if (port_plan_get_state(plan, backend)->sets & installed->state.sets)
                PUSH(backends, (struct frontend){.address = backend->address});
    }
    frontends_sort_unique(&backends);
    return backends;
}

static void replace_lookup_rules(struct batch *batch, bool has_filter) {
    chain_flush(batch, AFFINITY_LOOKUP_CHAIN);
    base_chains_write_affinity_lookup(batch, has_filter);
}

int affinity_filter_update(struct affinity_filter *filter, const struct table *table,
                           struct mnl_socket *socket, struct error *error) {
    struct batch batch = batch_new(table->family);
    frontend_vector backends = list_selected_backends(table);
    if (!filter->is_installed) {
        set_declare(&batch, SET_AFFINITY_BACKENDS, 0, 0);
        replace_lookup_rules(&batch, true);
    }
    FOR_EACH(backend, filter->backends)
        if (!frontends_find(&backends, backend))
            element_remove(&batch, SET_AFFINITY_BACKENDS, &(struct set_key){.frontend = *backend});
    FOR_EACH(backend, backends)
        if (!frontends_find(&filter->backends, backend))
            element_add(&batch, SET_AFFINITY_BACKENDS, &(struct element){.key.frontend = *backend});
    int result = batch_commit(socket, &batch, error);
    if (result < 0) {
        RELEASE(backends);
        return result;
    }
    RELEASE(filter->backends);
    *filter = (struct affinity_filter){.is_installed = true, .backends = backends};
    return 0;
}

int affinity_filter_remove(struct affinity_filter *filter, enum family family,
                           struct mnl_socket *socket, struct error *error) {
    assert(filter->is_installed);
    struct batch batch = batch_new(family);
    replace_lookup_rules(&batch, false);
    batch_put_named(&batch, SECTION_DELETIONS, NFT_MSG_DELSET, 0, NFTA_SET_NAME,
                    set_schemas[SET_AFFINITY_BACKENDS].name);
    int result = batch_commit(socket, &batch, error);
    if (result == 0)
        affinity_filter_release(filter);
    return result;
}

void affinity_filter_release(struct affinity_filter *filter) {
    RELEASE(filter->backends);
    filter->is_installed = false;
}
