#include "dataplane/dataplane.h"

#include "base/event_log.h"
#include "dataplane/inventory.h"
#include "dataplane/teardown.h"
#include "dataplane/trial.h"

/* Within what a socket may send without privilege, which `render` does not have. */
constexpr size_t LOAD_CHUNK_SIZE = 128 << 10;
constexpr size_t LARGE_BATCH_SIZE = 16 << 10;
constexpr usec REPAIR_COOLDOWN = 100 * MILLISECOND;

int dataplane_connect(struct mnl_socket **socket, struct error *error) {
    int result = netlink_open(socket, error);
    if (result < 0)
        return result;
    result = netlink_get_generation(*socket, &(uint32_t){});
    if (result == 0)
        return 0;
    netlink_close(socket);
    if (result == -EPERM)
        error_set(error,
                  "changing nftables needs CAP_NET_ADMIN; run as root or grant that capability");
    else
        error_set(error, "the kernel has no nftables (%s); load the nf_tables module",
                  strerror(-result));
    return result;
}

static void record_repair(struct dataplane *dataplane, const char *cause) {
    event_log_append(LOG_WARNING, "repair", "%s; rewriting the tables", cause);
    dataplane->repair_count++;
}

static void on_drift(void *context, const char *cause) {
    struct dataplane *dataplane = context;
    if (timer_is_running(&dataplane->repair_timer))
        return;
    record_repair(dataplane, cause);
    timer_start_at(&dataplane->repair_timer, dataplane->repair_allowed_at);
}

static void on_repair_due(void *context) {
    struct dataplane *dataplane = context;
    FOR_EACH_FAMILY(family)
        dataplane->tables[family].needs_full_sync = true;
    callback_run(dataplane->needs_commit);
}

/* A UDP flow that began again meanwhile has followed its stale affinity entry. */
static void on_affinity_entries_disabled(void *conntrack_cleaner) {
    conntrack_cleaner_schedule(conntrack_cleaner, STALE_UDP_FLOWS);
}

int dataplane_open(struct dataplane *dataplane, struct error *error) {
    int result = dataplane_connect(&dataplane->socket, error);
    if (result < 0)
        return result;
    dataplane->enabled[IPV4] = true;
    dataplane->enabled[IPV6] = host_has_ipv6();
    FOR_EACH_FAMILY(family) {
        struct table *table = &dataplane->tables[family];
        struct conntrack_cleaner *conntrack_cleaner = &dataplane->conntrack_cleaners[family];
        table_init(table, family);
        resetter_init(&dataplane->resetters[family], dataplane->socket);
        conntrack_cleaner_init(conntrack_cleaner, table, &dataplane->resetters[family],
                               dataplane->socket);
        affinity_cleaner_init(&dataplane->affinity_cleaners[family], table, dataplane->socket,
                              (struct callback){.function = on_affinity_entries_disabled,
                                                .context = conntrack_cleaner});
        heartbeat_open(&dataplane->heartbeats[family], table, dataplane->socket);
    }
    timer_open(&dataplane->repair_timer, on_repair_due, dataplane);
    dataplane->drift = (struct drift_watch){.on_drift = on_drift, .context = dataplane};
    return drift_open(&dataplane->drift, dataplane->socket, error);
}

void dataplane_close(struct dataplane *dataplane) {
    if (!dataplane->socket)
        return;
    FOR_EACH_FAMILY(family) {
        affinity_cleaner_release(&dataplane->affinity_cleaners[family]);
        conntrack_cleaner_release(&dataplane->conntrack_cleaners[family]);
        resetter_release(&dataplane->resetters[family]);
        heartbeat_close(&dataplane->heartbeats[family]);
        table_release(&dataplane->tables[family]);
    }
    RELEASE(dataplane->rejected.frontends);
    drift_close(&dataplane->drift);
    timer_close(&dataplane->repair_timer);
    netlink_close(&dataplane->socket);
}

static struct dataplane_delta diff_tables(struct dataplane *dataplane,
                                          const struct plan_update *update) {
    struct dataplane_delta delta = {};
    FOR_EACH_FAMILY(family) {
        if (!dataplane->enabled[family])
            continue;
        delta.tables[family] = table_diff(&dataplane->tables[family], update);
        conntrack_cleaner_add_removed(&dataplane->conntrack_cleaners[family],
                                      &delta.tables[family].removed_frontends);
    }
    return delta;
}

static void release_delta(struct dataplane_delta *delta) {
    FOR_EACH_FAMILY(family)
        table_delta_release(&delta->tables[family]);
}

struct dataplane_delta dataplane_diff(struct dataplane *dataplane,
                                      const struct plan_update *update) {
    if (!dataplane->rejected.frontends.count)
        return diff_tables(dataplane, update);
    AUTO(plan_update_release)
    struct plan_update filtered =
        rejected_frontends_filter(&dataplane->rejected, dataplane->socket, update);
    return diff_tables(dataplane, &filtered);
}

/* From the cheapest to the one that cannot fail because of what the kernel holds now. */
enum commit_method { COMMIT_DELTA, COMMIT_REWRITE, COMMIT_REPLACE_TABLE };

struct commit_run {
    struct dataplane *dataplane;
    const struct dataplane_delta *delta;
    struct batch batches[FAMILY_COUNT], vacated[FAMILY_COUNT];
    struct commit_result result;
};

struct initial_load {
    struct mnl_socket *socket;
    struct batch *batch;
    bool has_failed;
};

/* A table that has no base chains yet is not in use, so it can be filled in chunks. That keeps a
 * large cluster's batch out of memory, and the last transaction still activates it all at once. */
static void send_chunk(void *context) {
    struct initial_load *load = context;
    if (load->batch->size < LOAD_CHUNK_SIZE || load->has_failed)
        return;
    struct batch hooks = {};
    struct error error;
    batch_move_section(load->batch, &hooks, SECTION_HOOKS);
    load->has_failed = batch_commit(load->socket, load->batch, &error) < 0;
    batch_move_section(&hooks, load->batch, SECTION_HOOKS);
}

static void encode_full_sync(struct dataplane *dataplane, struct table *table,
                             enum commit_method method, struct batch *batch) {
    table_prepare_full_sync(table);
    drift_stop_listening(&dataplane->drift);
    if (method != COMMIT_REPLACE_TABLE &&
        !inventory_has_table(dataplane->socket, table->family, TABLE_NAME)) {
        struct initial_load load = {.socket = dataplane->socket, .batch = batch};
        table_encode_all(table, batch, (struct callback){.function = send_chunk, .context = &load});
        if (!load.has_failed)
            return;
        batch_clear(batch);
        method = COMMIT_REPLACE_TABLE;
    }
    table_encode_all(table, batch, (struct callback){});
    if (!dataplane->has_committed) {
        frontend_vector removed = {};
        teardown_list_removed(dataplane->socket, table, &removed);
        conntrack_cleaner_add_removed(&dataplane->conntrack_cleaners[table->family], &removed);
        RELEASE(removed);
    }
    if (method == COMMIT_REPLACE_TABLE || teardown_write(dataplane->socket, table, batch) < 0)
        batch_drop_table(batch);
}

static bool has_rewritten_everything(const struct commit_run *run) {
    return run->result.was_full_sync[IPV4] &&
           run->result.was_full_sync[IPV6] == run->dataplane->enabled[IPV6];
}

/* Traffic moves with the first transaction, so a large change leaves the vacated slots to a second.
 */
static int send_batches(struct commit_run *run, struct error *error) {
    struct dataplane *dataplane = run->dataplane;
    struct batch *batches[] = {&run->batches[IPV4], &run->batches[IPV6], &run->vacated[IPV4],
                               &run->vacated[IPV6]};
    size_t vacated_size = run->vacated[IPV4].size + run->vacated[IPV6].size;
    size_t size = run->batches[IPV4].size + run->batches[IPV6].size + vacated_size;
    run->result.changed_rules = size > 0;
    if (size > LARGE_BATCH_SIZE)
        drift_stop_listening(&dataplane->drift);
    if (vacated_size <= LARGE_BATCH_SIZE)
        return batches_commit(dataplane->socket, batches, COUNT_OF(batches), error);
    int result = batches_commit(dataplane->socket, batches, FAMILY_COUNT, error);
    if (result < 0) {
        FOR_EACH_FAMILY(family)
            batch_clear(&run->vacated[family]);
        return result;
    }
    drift_expect_another_commit(&dataplane->drift);
    return batches_commit(dataplane->socket, batches + FAMILY_COUNT, FAMILY_COUNT, error);
}

static int attempt_commit(struct commit_run *run, enum commit_method method, struct error *error) {
    struct dataplane *dataplane = run->dataplane;
    FOR_EACH_FAMILY(family) {
        struct table *table = &dataplane->tables[family];
        assert(method == COMMIT_DELTA || table->needs_full_sync);
        run->batches[family] = batch_new(family);
        run->vacated[family] = batch_new(family);
        run->result.was_full_sync[family] = dataplane->enabled[family] && table->needs_full_sync;
        if (run->result.was_full_sync[family])
            encode_full_sync(dataplane, table, method, &run->batches[family]);
        else if (dataplane->enabled[family])
            table_encode_delta(table, &run->delta->tables[family], &run->batches[family],
                               &run->vacated[family]);
    }
    int result = send_batches(run, error);
    FOR_EACH_FAMILY(family)
        dataplane->tables[family].needs_full_sync = result < 0 || !dataplane->enabled[family];
    if (result == 0)
        drift_resume(&dataplane->drift, has_rewritten_everything(run));
    return result;
}

/* Returns whether it found any. */
static bool remove_rejected_frontends(struct dataplane *dataplane) {
    AUTO(plan_update_release) struct plan_update update = {};
    FOR_EACH_FAMILY(family)
        if (dataplane->enabled[family])
            rejected_frontends_search(&dataplane->rejected, dataplane->socket,
                                      &dataplane->tables[family], &update.removed);
    struct dataplane_delta delta = diff_tables(dataplane, &update);
    release_delta(&delta);
    return update.removed.count > 0;
}

static bool is_missing_feature(int result) {
    return result == -ENOENT || result == -EOPNOTSUPP || result == -EAFNOSUPPORT;
}

/* Returns whether the kernel lacks a feature in IPv6 alone, which must not stop IPv4. */
static bool disable_unsupported_ipv6(struct dataplane *dataplane) {
    struct error error;
    if (!dataplane->enabled[IPV6] || trial_check_features(dataplane->socket, IPV4, &error) < 0 ||
        !is_missing_feature(trial_check_features(dataplane->socket, IPV6, &error)))
        return false;
    event_log_append(LOG_ERR, "agent", "IPv6 Services are not served: " KERNEL_ADVICE ": %s",
                     error.message);
    dataplane->enabled[IPV6] = false;
    return true;
}

static int commit_with_fallbacks(struct commit_run *run, struct error *error) {
    struct dataplane *dataplane = run->dataplane;
    int result = attempt_commit(run, COMMIT_DELTA, error);
    if (!dataplane->has_committed && is_missing_feature(result) &&
        disable_unsupported_ipv6(dataplane))
        result = attempt_commit(run, COMMIT_REWRITE, error);
    if (result < 0 && !has_rewritten_everything(run)) {
        record_repair(dataplane, error->message);
        result = attempt_commit(run, COMMIT_REWRITE, error);
    }
    if (is_permanent_error(result) && remove_rejected_frontends(dataplane))
        result = attempt_commit(run, COMMIT_REWRITE, error);
    if (is_permanent_error(result)) {
        log_debug("%s; replacing the table", error->message);
        result = attempt_commit(run, COMMIT_REPLACE_TABLE, error);
    }
    return result;
}

static void start_cleanup(const struct commit_run *run, enum family family) {
    struct dataplane *dataplane = run->dataplane;
    bool was_full_sync = run->result.was_full_sync[family];
    enum stale_state stale = was_full_sync ? STALE_EVERYTHING : run->delta->tables[family].stale;
    if (was_full_sync)
        heartbeat_restart(&dataplane->heartbeats[family]);
    affinity_cleaner_handle_commit(&dataplane->affinity_cleaners[family], stale, was_full_sync);
    conntrack_cleaner_schedule(&dataplane->conntrack_cleaners[family], stale);
}

int dataplane_commit(struct dataplane *dataplane, struct dataplane_delta *delta,
                     struct commit_result *result, struct error *error) {
    struct commit_run run = {.dataplane = dataplane, .delta = delta};
    usec started_at = get_monotonic_time();
    int status = commit_with_fallbacks(&run, error);
    /* A program that keeps changing our tables gets repairs for at most half of the time. */
    usec finished_at = get_monotonic_time();
    if (has_rewritten_everything(&run))
        dataplane->repair_allowed_at = finished_at + (finished_at - started_at) + REPAIR_COOLDOWN;
    if (status == 0) {
        dataplane->has_committed = true;
        FOR_EACH_FAMILY(family)
            start_cleanup(&run, family);
    }
    release_delta(delta);
    *result = run.result;
    if (!is_missing_feature(status))
        return status;
    error_prefix(error, KERNEL_ADVICE);
    return -EOPNOTSUPP;
}

void dataplane_enable_resets(struct dataplane *dataplane, const struct health *health) {
    struct log_filter filter = {};
    struct error error;
    FOR_EACH_FAMILY(family) {
        dataplane->conntrack_cleaners[family].reset_backends = &health->reset_backends;
        if (dataplane->enabled[family] &&
            resetter_enable(&dataplane->resetters[family], family, &error) < 0)
            log_once(&filter, LOG_WARNING, "%s", error.message);
    }
}

void dataplane_schedule_resets(struct dataplane *dataplane, const struct health *health) {
    if (dataplane->reset_version == health->reset_version)
        return;
    dataplane->reset_version = health->reset_version;
    FOR_EACH(backend, health->reset_backends)
        conntrack_cleaner_schedule(
            &dataplane->conntrack_cleaners[address_get_family(&backend->address)],
            STALE_CONNECTIONS);
}

uint64_t dataplane_get_reset_count(const struct dataplane *dataplane, enum reset_cause cause) {
    return dataplane->resetters[IPV4].report.total_counts[cause] +
           dataplane->resetters[IPV6].report.total_counts[cause];
}

int dataplane_delete_tables(struct mnl_socket *socket, const char *name, struct error *error) {
    struct batch batches[FAMILY_COUNT];
    int found = 0;
    FOR_EACH_FAMILY(family) {
        batches[family] = (struct batch){.family = family, .table = name};
        if (inventory_has_table(socket, family, name)) {
            batch_drop_table(&batches[family]);
            found++;
        }
    }
    int result = batches_commit(socket, (struct batch *[]){&batches[IPV4], &batches[IPV6]},
                                FAMILY_COUNT, error);
    return result < 0 ? result : found;
}
