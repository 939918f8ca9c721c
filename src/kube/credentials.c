#include "kube/credentials.h"

#include "base/event_log.h"
#include "base/file.h"

#include <ctype.h>
#include <unistd.h>

constexpr usec SLOW_PLUGIN_THRESHOLD = 10 * SECOND;
constexpr usec SLOW_PLUGIN_LOG_PERIOD = MINUTE;

/* Takes ownership of `data` unless it is empty. */
static void update_source(struct credentials *credentials, size_t index, byte_vector *data) {
    byte_vector *current = &credentials->config.sources[index].data;
    if (!data->count ||
        (data->count == current->count && memcmp(data->items, current->items, data->count) == 0))
        return;
    if (index != CREDENTIAL_TOKEN && current->count)
        credentials->tls_changed = true;
    RELEASE(*current);
    *current = *data;
    *data = (byte_vector){};
}

/* The token goes into a header, where a line break would start another. */
static int normalize_token(byte_vector *token, struct error *error) {
    if (!token->count)
        return 0;
    const char *text = trim_whitespace(token->items);
    token->count = strlen(text);
    memmove(token->items, text, token->count + 1);
    FOR_EACH(character, *token)
        if (!isgraph((unsigned char)*character))
            return FAIL(error,
                        "the token contains white space, a control character or a byte order mark");
    return 0;
}

static int reread_source(struct credentials *credentials, size_t index, struct error *error) {
    struct credential_source *source = &credentials->config.sources[index];
    if (!source->path)
        return index == CREDENTIAL_TOKEN ? normalize_token(&source->data, error) : 0;
    AUTO(bytes_release) byte_vector data = {};
    int result = file_read(source->path, SMALL_FILE_LIMIT, &data, error);
    if (result == 0 && index == CREDENTIAL_TOKEN) {
        result = normalize_token(&data, error);
        if (result < 0)
            error_prefix(error, "%s", source->path);
    }
    if (result == 0 && !data.count)
        result = FAIL(error, "%s is empty", source->path);
    if (result == 0)
        update_source(credentials, index, &data);
    return source->data.count ? 0 : result;
}

int credentials_reread(struct credentials *credentials, struct error *error) {
    for (size_t index = 0; index < CREDENTIAL_COUNT; index++) {
        int result = reread_source(credentials, index, error);
        if (result < 0)
            return result;
    }
    return 0;
}

static int parse_plugin_output(struct credentials *credentials, const byte_vector *output,
                               struct error *error) {
    static const char *const fields[CREDENTIAL_COUNT] = {[CREDENTIAL_CERTIFICATE] =
                                                             "status.clientCertificateData",
                                                         [CREDENTIAL_KEY] = "status.clientKeyData",
                                                         [CREDENTIAL_TOKEN] = "status.token"};
    AUTO_JSON json_object *reply = json_parse_mapping(output->items, output->count);
    if (!strings_equal(document_get_string(reply, "apiVersion"),
                       credentials->config.exec.api_version))
        return FAIL(error, "its output contains no ExecCredential with apiVersion %s",
                    credentials->config.exec.api_version);
    if (string_is_empty(document_get_string(reply, fields[CREDENTIAL_TOKEN])) &&
        (string_is_empty(document_get_string(reply, fields[CREDENTIAL_CERTIFICATE])) ||
         string_is_empty(document_get_string(reply, fields[CREDENTIAL_KEY]))))
        return FAIL(error, "its output has neither status.token nor both "
                           "status.clientCertificateData and status.clientKeyData");
    usec expires = NEVER;
    const char *expiry = document_get_string(reply, "status.expirationTimestamp");
    if (expiry && timestamp_parse(expiry, &expires) < 0)
        return FAIL(error, "status.expirationTimestamp \"%s\" is not an RFC 3339 timestamp",
                    expiry);

    for (size_t index = CREDENTIAL_CERTIFICATE; index < CREDENTIAL_COUNT; index++) {
        AUTO(bytes_release) byte_vector data = {};
        append_string(&data, "%s",
                      string_or_default(document_get_string(reply, fields[index]), ""));
        if (index == CREDENTIAL_TOKEN && normalize_token(&data, error) < 0)
            return -EINVAL;
        update_source(credentials, index, &data);
    }
    credentials->plugin_expires = expires;
    credentials->generation++;
    return 0;
}

static int prefix_plugin_error(const struct exec_plugin *exec, struct error *error) {
    return FAIL_WITHIN(error, "the kubeconfig's exec plugin %s failed", exec->arguments.items[0]);
}

static void on_plugin_finished(void *context, const byte_vector *output, const char *failure) {
    struct credentials *credentials = context;
    timer_close(&credentials->slow_plugin_timer);
    struct error error;
    int result =
        failure ? FAIL(&error, "%s", failure) : parse_plugin_output(credentials, output, &error);
    if (result < 0)
        (void)prefix_plugin_error(&credentials->config.exec, &error);
    credentials->fetched(credentials->context, result < 0 ? error.message : nullptr);
}

/* As in client-go, a plugin has no timeout: it may wait for a login or a slow identity provider. */
static void report_slow_plugin(void *context) {
    struct credentials *credentials = context;
    usec elapsed = get_monotonic_time() - credentials->plugin.start_time;
    event_log_append(
        LOG_WARNING, "api",
        "the kubeconfig's exec plugin %s (process %d) has run for %s; API requests wait "
        "until it exits",
        credentials->config.exec.arguments.items[0], credentials->plugin.pid,
        duration_to_string(elapsed - elapsed % SECOND).text);
    timer_start_after(&credentials->slow_plugin_timer, SLOW_PLUGIN_LOG_PERIOD);
}

static int start_plugin(struct credentials *credentials, struct error *error) {
    const struct exec_plugin *exec = &credentials->config.exec;
    bool interactive = credentials->interactive && !exec->never_interactive && isatty(STDIN_FILENO);
    AUTO_JSON json_object *info = check_allocation(json_object_new_object());
    document_set_string(info, "apiVersion", exec->api_version);
    document_set_string(info, "kind", "ExecCredential");
    document_set_bool(info, "spec.interactive", interactive);
    if (exec->cluster)
        document_set(info, "spec.cluster", json_object_get(exec->cluster));
    AUTO(strings_release) string_vector variables = {};
    PUSH(variables, format_string("KUBERNETES_EXEC_INFO=%s", document_to_json(info)));
    FOR_EACH(variable, exec->environment)
        PUSH(variables, copy_string(*variable));

    credentials->plugin = (struct process){.finished = on_plugin_finished, .context = credentials};
    struct error cause;
    int result =
        process_start(&credentials->plugin, &exec->arguments, &variables, interactive, &cause);
    if (result == 0) {
        timer_open(&credentials->slow_plugin_timer, report_slow_plugin, credentials);
        if (!interactive)
            timer_start_after(&credentials->slow_plugin_timer, SLOW_PLUGIN_THRESHOLD);
        return 0;
    }
    error_set(error, "%s; %s", cause.message,
              string_or_default(exec->install_hint, "install it or fix PATH"));
    return prefix_plugin_error(exec, error);
}

int credentials_prepare(struct credentials *credentials, struct error *error) {
    /* Requests are rare and the files small, so each request gets their current contents. */
    if (credentials_reread(credentials, error) < 0)
        return -EINVAL;
    if (!credentials->config.exec.arguments.count || get_wall_time() < credentials->plugin_expires)
        return 1;
    return process_is_running(&credentials->plugin) ? 0 : start_plugin(credentials, error);
}

void credentials_invalidate(struct credentials *credentials, uint64_t generation) {
    if (generation == credentials->generation)
        credentials->plugin_expires = 0;
}

const char *credentials_get_token(const struct credentials *credentials) {
    const byte_vector *token = &credentials->config.sources[CREDENTIAL_TOKEN].data;
    return token->count ? token->items : nullptr;
}

void credentials_release(struct credentials *credentials) {
    process_stop(&credentials->plugin);
    timer_close(&credentials->slow_plugin_timer);
    kubeconfig_release(&credentials->config);
}
