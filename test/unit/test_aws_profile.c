/* Nothing here makes a request: default URLs are only compared as strings. */
#include "support.h"

#include "aws/chain.h"
#include "aws/endpoint.h"
#include "aws/profile.h"

#include <sys/mman.h>
#include <uchar.h>
#include <unistd.h>

static void assert_command(const char *contents, const char *profile, const char *expected) {
    AUTO_JSON json_object *settings = json_object_new_object();
    aws_profile_parse(contents, profile, settings);
    const char *command = document_get_string(settings, "credential_process");
    assert_string_equal(command ? command : "(none)", expected ? expected : "(none)");
}

static void test_first_setting_of_the_profile_is_used(void **state) {
    const char *contents = "credential_process = outside\n"
                           "[default]\n"
                           "malformed line\n"
                           "credential_process: colon --flag=1\n"
                           "# credential_process = comment\n"
                           "credential_process = first\n"
                           "credential_process = second\n"
                           "[empty]\n"
                           "[ profile  ops ] ; comment\n"
                           "region = us-east-1\n"
                           "    credential_process=indented";
    assert_command(contents, "default", "first");
    assert_command(contents, "ops", "indented");
    assert_command(contents, "empty", nullptr);
    assert_command("", "default", nullptr);
}

static void test_command_is_taken_literally(void **state) {
    assert_command("\xef\xbb\xbf[default]\r\ncredential_process = a ; b --c=d:e # f \r\n  g\r\n",
                   "default", "a ; b --c=d:e # f");
}

static void test_long_lines_and_profile_names_are_not_truncated(void **state) {
    AUTO_FREE char *prefix = format_string("%0100d", 0);
    AUTO_FREE char *profile = format_string("%s-reader", prefix);
    AUTO_FREE char *command = format_string("helper %0100000d", 1);
    AUTO_FREE char *contents = format_string("[profile %s-admin]\ncredential_process = wrong\n"
                                             "[profile %s]\ncredential_process = %s\n",
                                             prefix, profile, command);
    assert_command(contents, profile, command);
}

static void test_other_values_lose_their_comment(void **state) {
    AUTO_JSON json_object *settings = json_object_new_object();
    assert_true(aws_profile_parse("[default]\r\nAWS_Access_Key_ID = AKID \t# old\r\n"
                                  "external_id=#a b#c;d ; why\r\n",
                                  "default", settings));
    assert_string_equal(document_get_string(settings, "aws_access_key_id"), "AKID");
    assert_string_equal(document_get_string(settings, "external_id"), "#a b#c;d");
    assert_false(aws_profile_parse("[default]\n", "other", settings));
}

/* Replaces the environment with the comma-separated assignments in `variables`. */
static void set_environment(const char *variables) {
    AUTO(strings_release) string_vector assignments = {};
    strings_split(&assignments, variables);
    clearenv();
    FOR_EACH(assignment, assignments) {
        char *value = *assignment;
        const char *name = strsep(&value, "=");
        setenv(name, value, true);
    }
}

/* Points `variable` at a file in memory, and returns its descriptor. */
static int create_file(const char *variable, const char *contents, size_t size) {
    int fd = memfd_create(variable, 0);
    assert_int_equal(write(fd, contents, size), size);
    AUTO_FREE char *path = format_string("/proc/self/fd/%d", fd);
    setenv(variable, path, true);
    return fd;
}

/* "SOURCE: DETAIL", then " > ROLE" in the order of assumption; or the error. */
static char *describe_chain() {
    AUTO(aws_chain_release) struct aws_chain chain = {};
    struct error error;
    if (aws_chain_resolve(&chain, &error) < 0)
        return copy_string(error.message);
    byte_vector description = {};
    append_string(&description, "%s: ", chain.description);
    const char *details[] = {chain.keys.access_key, chain.command, chain.token_path, chain.url};
    FOR_EACH_IN(detail, details, COUNT_OF(details))
        append_string(&description, "%s", string_or_default(*detail, ""));
    for (size_t i = chain.roles.count; i > 0; i--)
        append_string(&description, " > %s", chain.roles.items[i - 1].arn);
    return description.items;
}

struct chain_case {
    const char *variables, *expected;
};

static void assert_chains(const char *config, const char *credentials,
                          const struct chain_case *cases, size_t case_count) {
    FOR_EACH_IN(entry, cases, case_count) {
        set_environment(entry->variables);
        int config_fd = create_file("AWS_CONFIG_FILE", config, strlen(config));
        int credentials_fd =
            create_file("AWS_SHARED_CREDENTIALS_FILE", credentials, strlen(credentials));
        AUTO_FREE char *description = describe_chain();
        close(config_fd);
        close(credentials_fd);
        assert_string_equal(description, entry->expected);
    }
}

#define CONTAINER "AWS_CONTAINER_CREDENTIALS_FULL_URI=https://agent"
#define PROFILE "AWS_PROFILE=ops," CONTAINER
#define WEB_IDENTITY "AWS_WEB_IDENTITY_TOKEN_FILE=/token,AWS_ROLE_ARN=irsa," PROFILE

static void test_sources_have_the_order_of_the_sdks(void **state) {
    static const struct chain_case cases[] = {
        {"AWS_ACCESS_KEY_ID=ENV,AWS_SECRET_ACCESS_KEY=s," WEB_IDENTITY, "the environment: ENV"},
        {"AWS_ACCESS_KEY_ID=," WEB_IDENTITY, "web identity: /token > irsa"},
        {PROFILE, "credential_process: helper"},
        {CONTAINER ",AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/v2/id",
         "the container agent: http://169.254.170.2/v2/id"},
        {CONTAINER, "the container agent: https://agent"},
        {"", "the instance role: http://169.254.169.254"},
        {"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=ipv6",
         "the instance role: http://[fd00:ec2::254]"},
        {"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://mock/", "the instance role: http://mock"},
        {"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE=6",
         "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE must be IPv4 or IPv6, got 6"},
        {"AWS_EC2_METADATA_DISABLED=True",
         "found no AWS credentials in the environment, a web identity, a profile or a container "
         "agent, and AWS_EC2_METADATA_DISABLED is true"},
        {"AWS_WEB_IDENTITY_TOKEN_FILE=/token", "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN"},
        {"AWS_PROFILE=typo",
         "AWS profile typo: neither the config file nor the credentials file has it"},
    };
    assert_chains("[default]\nregion = us-east-1\n[profile ops]\ncredential_process = helper\n", "",
                  cases, COUNT_OF(cases));
}

static void test_profiles_form_role_chains(void **state) {
    const char *config =
        "[default]\naws_access_key_id = CONFIG\naws_secret_access_key = s\n"
        "[profile inner]\nrole_arn = first\nsource_profile = default\n"
        "[profile outer]\nrole_arn = second\nsource_profile = inner\n"
        "[profile self]\nrole_arn = own\nsource_profile = self\n"
        "[profile web]\nrole_arn = federated\nweb_identity_token_file = /token\n"
        "[profile pod]\nrole_arn = other\ncredential_source = EcsContainer\n"
        "[profile wrapped]\nsso_session = company\ncredential_process = helper\n"
        "[profile sso]\nsso_session = company\n"
        "[profile empty]\n"
        "[profile keyless]\nrole_arn = role\nsource_profile = empty\n"
        "[profile mfa]\nrole_arn = role\nsource_profile = default\nmfa_serial = 1\n"
        "[profile sourceless]\nrole_arn = role\n";
    const char *credentials = "[default]\naws_access_key_id = FILE\naws_secret_access_key = s\n"
                              "[self]\naws_access_key_id = SELF\naws_secret_access_key = s\n";
    static const struct chain_case cases[] = {
        {"", "the profile's keys: FILE"},
        {"AWS_PROFILE=outer", "the profile's keys: FILE > first > second"},
        {"AWS_PROFILE=self", "the profile's keys: SELF > own"},
        {"AWS_PROFILE=web", "web identity: /token > federated"},
        {"AWS_PROFILE=pod," CONTAINER, "the container agent: https://agent > other"},
        {"AWS_PROFILE=pod", "AWS profile pod: credential_source EcsContainer has no credentials"},
        {"AWS_PROFILE=wrapped", "credential_process: helper"},
        {"AWS_PROFILE=sso",
         "AWS profile sso: SSO and console logins are not supported; use another profile with "
         "credential_process = aws configure export-credentials --profile NAME"},
        {"AWS_PROFILE=keyless", "AWS profile keyless: source_profile empty has no credentials"},
        {"AWS_PROFILE=mfa", "AWS profile mfa: mfa_serial is not supported"},
        {"AWS_PROFILE=sourceless",
         "AWS profile sourceless: a role needs role_arn and one of source_profile, "
         "credential_source and web_identity_token_file"},
    };
    assert_chains(config, credentials, cases, COUNT_OF(cases));
}

static void assert_config_error(const char *config, size_t size, const char *expected) {
    set_environment("");
    int fd = create_file("AWS_CONFIG_FILE", config, size);
    AUTO_FREE char *description = describe_chain();
    close(fd);
    assert_non_null(strstr(description, expected));
}

static void test_cycles_and_utf16_are_errors(void **state) {
    const char cycle[] = "[default]\nrole_arn = role\nsource_profile = default\n";
    const char16_t utf16[] = u"\ufeff[default]\n";
    assert_config_error(cycle, strlen(cycle), "source_profile forms a cycle");
    assert_config_error((const char *)utf16, sizeof(utf16), "save it as UTF-8");
}

static void test_each_partition_has_its_hosts(void **state) {
    static const struct {
        const char *variables, *partition, *region, *expected;
    } cases[] = {
        {"", "aws", "us-east-1", "https://sts.us-east-1.amazonaws.com"},
        {"", "aws-cn", "cn-north-1", "https://sts.cn-north-1.amazonaws.com.cn"},
        {"", "aws-us-gov", "us-gov-west-1", "https://sts.us-gov-west-1.amazonaws.com"},
        {"", "aws-eusc", "eusc-de-east-1", "https://sts.eusc-de-east-1.amazonaws.eu"},
        {"", "aws-iso", "us-iso-east-1", "https://sts.us-iso-east-1.c2s.ic.gov"},
        {"", "aws-iso-b", "us-isob-east-1", "https://sts.us-isob-east-1.sc2s.sgov.gov"},
        {"", "aws-iso-e", "eu-isoe-west-1", "https://sts.eu-isoe-west-1.cloud.adc-e.uk"},
        {"", "aws-iso-f", "us-isof-east-1", "https://sts.us-isof-east-1.csp.hci.ic.gov"},
        {"", "aws-new", "new-1",
         "the AWS partition \"aws-new\" is unknown; set AWS_ENDPOINT_URL_STS"},
        {"AWS_USE_FIPS_ENDPOINT=true", "aws", "us-east-1",
         "https://sts-fips.us-east-1.amazonaws.com"},
        {"AWS_USE_FIPS_ENDPOINT=true", "aws-us-gov", "us-gov-west-1",
         "https://sts.us-gov-west-1.amazonaws.com"},
        {"AWS_USE_DUALSTACK_ENDPOINT=true", "aws", "us-east-1", "https://sts.us-east-1.api.aws"},
        {"AWS_ENDPOINT_URL=http://any:1/", "aws-new", "new-1", "http://any:1"},
        {"AWS_ENDPOINT_URL=http://any,AWS_ENDPOINT_URL_STS=https://own", "aws", "us-east-1",
         "https://own"},
        {"AWS_ENDPOINT_URL_STS=own", "aws", "us-east-1",
         "the endpoint of sts must be like https://HOST or https://HOST:PORT"},
    };
    FOR_EACH_IN(entry, cases, COUNT_OF(cases)) {
        set_environment(entry->variables);
        AUTO(aws_endpoint_release) struct aws_endpoint endpoint = {};
        struct error error;
        struct aws_region region = {.partition = entry->partition, .name = entry->region};
        int result = aws_endpoint_resolve(&aws_sts_service, region, nullptr, &endpoint, &error);
        assert_string_equal(result < 0 ? error.message : endpoint.base_url, entry->expected);
    }
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_first_setting_of_the_profile_is_used),
        cmocka_unit_test(test_command_is_taken_literally),
        cmocka_unit_test(test_long_lines_and_profile_names_are_not_truncated),
        cmocka_unit_test(test_other_values_lose_their_comment),
        cmocka_unit_test(test_sources_have_the_order_of_the_sdks),
        cmocka_unit_test(test_profiles_form_role_chains),
        cmocka_unit_test(test_cycles_and_utf16_are_errors),
        cmocka_unit_test(test_each_partition_has_its_hosts),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
