#include "aws/chain.h"

#include "aws/endpoint.h"
#include "aws/profile.h"

/* Also ends a cycle of source_profile settings. */
constexpr unsigned MAX_ROLE_COUNT = 8;

/* Each select_ function returns SOURCE_SELECTED, 0 if its source is not configured, or a negative
 * errno. */
constexpr int SOURCE_SELECTED = 1;

static const char *get_variable(const char *name) {
    return string_or_default(getenv(name), nullptr);
}

static const char *get_setting(json_object *settings, const char *name) {
    return string_or_default(document_get_string(settings, name), nullptr);
}

static int set_source(struct aws_chain *chain, enum aws_source_type type, const char *description) {
    chain->type = type;
    chain->description = copy_string(description);
    return SOURCE_SELECTED;
}

static int select_environment(struct aws_chain *chain, struct error *error) {
    const char *access_key = get_variable("AWS_ACCESS_KEY_ID");
    if (!access_key)
        return 0;
    if (aws_keys_set(&chain->keys, access_key, getenv("AWS_SECRET_ACCESS_KEY"),
                     getenv("AWS_SESSION_TOKEN"), error) < 0)
        return FAIL_WITHIN(error, "AWS credentials from the environment");
    return set_source(chain, AWS_SOURCE_KEYS, "the environment");
}

/* `settings` is NULL for a role from the environment. */
static void push_role(struct aws_chain *chain, const char *arn, const char *session_name,
                      json_object *settings) {
    PUSH(chain->roles,
         (struct aws_role){
             .arn = copy_string(arn),
             .session_name = copy_string(string_or_default(session_name, "zoneproxy-controller")),
             .external_id = copy_string(get_setting(settings, "external_id")),
             .duration_seconds = copy_string(get_setting(settings, "duration_seconds"))});
}

static int select_web_identity(struct aws_chain *chain, struct error *error) {
    const char *token_path = get_variable("AWS_WEB_IDENTITY_TOKEN_FILE");
    if (!token_path)
        return 0;
    const char *role_arn = get_variable("AWS_ROLE_ARN");
    if (!role_arn)
        return FAIL(error, "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN");
    push_role(chain, role_arn, getenv("AWS_ROLE_SESSION_NAME"), nullptr);
    chain->token_path = copy_string(token_path);
    return set_source(chain, AWS_SOURCE_WEB_IDENTITY, "web identity");
}

static int select_container(struct aws_chain *chain, struct error *error) {
    const char *relative_uri = get_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *full_uri = get_variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    if (!relative_uri && !full_uri)
        return 0;
    chain->url = relative_uri ? format_string("http://169.254.170.2%s", relative_uri)
                              : copy_string(full_uri);
    return set_source(chain, AWS_SOURCE_CONTAINER, "the container agent");
}

static int select_instance(struct aws_chain *chain, struct error *error) {
    if (aws_variable_is_true("AWS_EC2_METADATA_DISABLED"))
        return 0;
    const char *mode = string_or_default(getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE"), "IPv4");
    bool is_ipv6 = strcasecmp(mode, "IPv6") == 0;
    if (!is_ipv6 && strcasecmp(mode, "IPv4") != 0)
        return FAIL(error, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE must be IPv4 or IPv6, got %s",
                    mode);
    const char *default_url = is_ipv6 ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
    chain->url =
        copy_string(string_or_default(getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT"), default_url));
    char *last_character = chain->url + strlen(chain->url) - 1;
    if (*last_character == '/')
        *last_character = '\0';
    return set_source(chain, AWS_SOURCE_INSTANCE, "the instance role");
}

static int select_credential_source(struct aws_chain *chain, const char *name,
                                    struct error *error) {
    int result;
    if (strings_equal(name, "Environment"))
        result = select_environment(chain, error);
    else if (strings_equal(name, "EcsContainer"))
        result = select_container(chain, error);
    else if (strings_equal(name, "Ec2InstanceMetadata"))
        result = select_instance(chain, error);
    else
        return FAIL(error,
                    "credential_source must be Environment, EcsContainer or Ec2InstanceMetadata, "
                    "got %s",
                    name);
    return result ? result : FAIL(error, "credential_source %s has no credentials", name);
}

static int select_profile(struct aws_chain *chain, const char *profile, bool must_exist,
                          struct error *error);

static int select_role(struct aws_chain *chain, json_object *settings, struct error *error) {
    const char *token_path = get_setting(settings, "web_identity_token_file");
    const char *source_profile = get_setting(settings, "source_profile");
    const char *credential_source = get_setting(settings, "credential_source");
    if (get_setting(settings, "mfa_serial"))
        return FAIL(error, "mfa_serial is not supported");
    if (source_profile && credential_source)
        return FAIL(error, "source_profile and credential_source exclude each other");
    if (chain->roles.count == MAX_ROLE_COUNT)
        return FAIL(error, "source_profile forms a cycle, or a chain of more than %u roles",
                    MAX_ROLE_COUNT);
    push_role(chain, get_setting(settings, "role_arn"), get_setting(settings, "role_session_name"),
              settings);
    if (token_path) {
        chain->token_path = copy_string(token_path);
        return set_source(chain, AWS_SOURCE_WEB_IDENTITY, "web identity");
    }
    if (credential_source)
        return select_credential_source(chain, credential_source, error);
    int result = select_profile(chain, source_profile, true, error);
    return result ? result : FAIL(error, "source_profile %s has no credentials", source_profile);
}

static int select_from_settings(struct aws_chain *chain, json_object *settings,
                                struct error *error) {
    const char *access_key = get_setting(settings, "aws_access_key_id");
    const char *role_arn = get_setting(settings, "role_arn");
    bool has_role_source = get_setting(settings, "web_identity_token_file") ||
                           get_setting(settings, "source_profile") ||
                           get_setting(settings, "credential_source");
    /* The keys of a source profile override its role, so a profile can be its own source. */
    bool is_source_with_keys = chain->roles.count > 0 && access_key;
    if (role_arn && has_role_source && !is_source_with_keys)
        return select_role(chain, settings, error);
    if (access_key) {
        if (aws_keys_set(&chain->keys, access_key, get_setting(settings, "aws_secret_access_key"),
                         get_setting(settings, "aws_session_token"), error) < 0)
            return -EINVAL;
        return set_source(chain, AWS_SOURCE_KEYS, "the profile's keys");
    }
    const char *command = get_setting(settings, "credential_process");
    if (command) {
        chain->command = copy_string(command);
        return set_source(chain, AWS_SOURCE_PROCESS, "credential_process");
    }
    if (get_setting(settings, "sso_session") || get_setting(settings, "sso_start_url") ||
        get_setting(settings, "login_session"))
        return FAIL(error, "SSO and console logins are not supported; use another profile with "
                           "credential_process = aws configure export-credentials --profile NAME");
    if (role_arn || has_role_source)
        return FAIL(error, "a role needs role_arn and one of source_profile, credential_source "
                           "and web_identity_token_file");
    if (get_setting(settings, "aws_secret_access_key"))
        return FAIL(error, "aws_access_key_id is missing");
    return 0;
}

static int select_profile(struct aws_chain *chain, const char *profile, bool must_exist,
                          struct error *error) {
    AUTO_JSON json_object *settings = check_allocation(json_object_new_object());
    int result = aws_profile_load(profile, settings, error);
    if (result == 0 && must_exist)
        result = FAIL(error, "neither the config file nor the credentials file has it");
    else if (result > 0)
        result = select_from_settings(chain, settings, error);
    return result < 0 ? FAIL_WITHIN(error, "AWS profile %s", profile) : result;
}

static int select_current_profile(struct aws_chain *chain, struct error *error) {
    const char *profile = string_or_default(getenv("AWS_PROFILE"), "default");
    return select_profile(chain, profile, !strings_equal(profile, "default"), error);
}

int aws_chain_resolve(struct aws_chain *chain, struct error *error) {
    static int (*const selectors[])(struct aws_chain *, struct error *) = {
        select_environment, select_web_identity, select_current_profile, select_container,
        select_instance};
    for (size_t i = 0; i < COUNT_OF(selectors); i++) {
        int result = selectors[i](chain, error);
        if (result != 0)
            return result == SOURCE_SELECTED ? 0 : result;
    }
    return FAIL(error, "found no AWS credentials in the environment, a web identity, a profile or "
                       "a container agent, and AWS_EC2_METADATA_DISABLED is true");
}

void aws_chain_pop_role(struct aws_chain *chain) {
    assert(chain->roles.count > 0);
    chain->roles.count--;
    struct aws_role *role = &chain->roles.items[chain->roles.count];
    free(role->arn);
    free(role->session_name);
    free(role->external_id);
    free(role->duration_seconds);
}

void aws_chain_release(struct aws_chain *chain) {
    while (chain->roles.count)
        aws_chain_pop_role(chain);
    RELEASE(chain->roles);
    aws_keys_release(&chain->keys);
    free(chain->description);
    free(chain->command);
    free(chain->token_path);
    free(chain->url);
    *chain = (struct aws_chain){};
}
