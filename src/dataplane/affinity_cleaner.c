#include "dataplane/affinity_cleaner.h"

/* A busy client can write an entry back just as it is deleted, and a dump can skip entries when
 * others expire. So a pass that found stale entries is repeated. */
constexpr int REPEAT_LIMIT = 3;
constexpr usec REPEAT_DELAY = 5 * MILLISECOND;
constexpr usec RETRY_DELAY = 5 * SECOND;
constexpr size_t DELETIONS_PER_COMMIT = 512;
/* A dump of this many entries takes about 10 ms. A longer one gets the filter. */
constexpr size_t FILTER_THRESHOLD = 8192;

static void request_pass(struct affinity_cleaner *cleaner, usec delay) {
    usec due = get_monotonic_time() + delay;
    if (due < cleaner->due)
        cleaner->due = due;
}

static void check_filter_result(struct affinity_cleaner *cleaner, int result,
                                const struct error *error) {
    if (result < 0)
        log_once(&cleaner->filter_failure, LOG_WARNING,
                 "cannot change the filter for stale affinity entries: %s", error->message);
    else
        log_filter_reset(&cleaner->filter_failure);
}

static void update_filter(struct affinity_cleaner *cleaner) {
    struct error error;
    int result = affinity_filter_update(&cleaner->filter, cleaner->table, cleaner->socket, &error);
    check_filter_result(cleaner, result, &error);
}

static void remove_filter(struct affinity_cleaner *cleaner) {
    struct error error;
    int result =
        affinity_filter_remove(&cleaner->filter, cleaner->table->family, cleaner->socket, &error);
    check_filter_result(cleaner, result, &error);
    if (result < 0)
        request_pass(cleaner, RETRY_DELAY);
}

static void enter_idle(struct affinity_cleaner *cleaner) {
    cleaner->phase = AFFINITY_IDLE;
    RELEASE(cleaner->stale_keys);
    if (cleaner->due == NEVER && cleaner->filter.is_installed)
        remove_filter(cleaner);
    timer_start_at(&cleaner->timer, cleaner->due);
}

static void collect_if_stale(void *context, const struct element *entry) {
    struct affinity_cleaner *cleaner = context;
    cleaner->dumped_count++;
    if (affinity_entry_is_stale(cleaner->table, &cleaner->host_addresses, entry))
        PUSH(cleaner->stale_keys, entry->key);
}

static int visit_entries(const struct nlmsghdr *message, void *context) {
    struct affinity_cleaner *cleaner = context;
    elements_visit(message, cleaner->table->family, SET_AFFINITY_ENTRIES, collect_if_stale,
                   cleaner);
    return MNL_CB_OK;
}

/* An entry that has just expired fails its whole transaction, so a failed one is split. */
static void delete_entries(struct affinity_cleaner *cleaner, const struct set_key *keys,
                           size_t count) {
    struct batch batch = batch_new(cleaner->table->family);
    struct error error;
    FOR_EACH_IN(key, keys, count)
        element_remove(&batch, SET_AFFINITY_ENTRIES, key);
    if (batch_commit(cleaner->socket, &batch, &error) < 0 && count > 1) {
        delete_entries(cleaner, keys, count / 2);
        delete_entries(cleaner, keys + count / 2, count - count / 2);
    }
}

/* Each entry is read again first, because its client may have got a valid one since the dump. */
static void delete_next_entries(struct affinity_cleaner *cleaner) {
    struct set_key keys[DELETIONS_PER_COMMIT];
    size_t count = cleaner->stale_keys.count < DELETIONS_PER_COMMIT ? cleaner->stale_keys.count
                                                                    : DELETIONS_PER_COMMIT;
    uint32_t remaining_count = cleaner->stale_keys.count - (uint32_t)count;
    memcpy(keys, cleaner->stale_keys.items + remaining_count, count * sizeof(*keys));
    cleaner->stale_keys.count = remaining_count;
    struct request request;
    FOR_EACH_IN(key, keys, count)
        netlink_query(cleaner->socket,
                      element_build_get_request(&request, cleaner->table->family, TABLE_NAME,
                                                SET_AFFINITY_ENTRIES, key),
                      visit_entries, cleaner);
    delete_entries(cleaner, cleaner->stale_keys.items + remaining_count,
                   cleaner->stale_keys.count - remaining_count);
    cleaner->stale_keys.count = remaining_count;
    if (remaining_count) {
        timer_start_after(&cleaner->timer, 0);
        return;
    }
    callback_run(cleaner->entries_disabled);
    enter_idle(cleaner);
}

static void finish_dump(struct affinity_cleaner *cleaner, const char *failure) {
    if (failure) {
        log_warning("cannot read the affinity map to delete stale entries, and will try again: %s",
                    failure);
        request_pass(cleaner, RETRY_DELAY);
    }
    if (!cleaner->stale_keys.count) {
        enter_idle(cleaner);
        return;
    }
    if (cleaner->remaining_repeats) {
        cleaner->remaining_repeats--;
        request_pass(cleaner, REPEAT_DELAY);
    }
    /* Deleting during the dump would have made it skip entries. */
    cleaner->phase = AFFINITY_DELETING;
    timer_start_after(&cleaner->timer, 0);
}

static void on_progress(void *context, bool finished, int result) {
    struct affinity_cleaner *cleaner = context;
    if (finished) {
        /* A table that is missing has no entries. */
        finish_dump(cleaner, result < 0 && result != -ENOENT ? strerror(-result) : nullptr);
    } else if (cleaner->dumped_count >= FILTER_THRESHOLD && !cleaner->filter.is_installed &&
               !cleaner->table->needs_full_sync) {
        cleaner->dumped_count = 0; /* spaces the attempts if this one fails */
        update_filter(cleaner);
        callback_run(cleaner->entries_disabled);
    }
}

static void start_dump(struct affinity_cleaner *cleaner) {
    struct request request;
    struct error error;
    cleaner->phase = AFFINITY_DUMPING;
    cleaner->due = NEVER;
    cleaner->dumped_count = 0;
    host_get_addresses(&cleaner->host_addresses);
    const struct nlmsghdr *message =
        elements_build_dump_request(&request, cleaner->table->family, SET_AFFINITY_ENTRIES);
    if (async_dump_start(&cleaner->dump, message, &error) < 0)
        finish_dump(cleaner, error.message);
}

static void on_timer(void *context) {
    struct affinity_cleaner *cleaner = context;
    assert(cleaner->phase != AFFINITY_DUMPING);
    if (cleaner->phase == AFFINITY_DELETING)
        delete_next_entries(cleaner);
    else
        start_dump(cleaner);
}

void affinity_cleaner_handle_commit(struct affinity_cleaner *cleaner, enum stale_state stale,
                                    bool was_full_sync) {
    bool had_filter = cleaner->filter.is_installed;
    if (was_full_sync)
        affinity_filter_release(&cleaner->filter);
    if (had_filter)
        update_filter(cleaner);
    if (!(stale & STALE_AFFINITY))
        return;
    cleaner->remaining_repeats = REPEAT_LIMIT;
    request_pass(cleaner, 0);
    if (cleaner->phase == AFFINITY_IDLE)
        timer_start_at(&cleaner->timer, cleaner->due);
}

void affinity_cleaner_init(struct affinity_cleaner *cleaner, const struct table *table,
                           struct mnl_socket *socket, struct callback entries_disabled) {
    *cleaner = (struct affinity_cleaner){
        .table = table,
        .socket = socket,
        .entries_disabled = entries_disabled,
        .due = NEVER,
        .dump = {.visit = visit_entries, .progress = on_progress, .context = cleaner}};
    timer_open(&cleaner->timer, on_timer, cleaner);
}

void affinity_cleaner_release(struct affinity_cleaner *cleaner) {
    async_dump_close(&cleaner->dump);
    timer_close(&cleaner->timer);
    affinity_filter_release(&cleaner->filter);
    RELEASE(cleaner->host_addresses);
    RELEASE(cleaner->stale_keys);
}
