/* The exec plugin after a 401. The test is the API server, so it controls the order of events. */
#include "support.h"

#include "kube/api.h"

#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

#define EXEC_API_VERSION "client.authentication.k8s.io/v1"

struct fixture {
    int listener;
    VECTOR(int) connections;
    struct api api;
    struct api_request request;
    struct api_wait wait;
    struct error error;
};

static void run_loop_once() {
    loop_check(sd_event_run(loop_get_default(), 10 * MILLISECOND));
}

static int accept_connection(struct fixture *fixture) {
    while (true) {
        int connection = accept4(fixture->listener, nullptr, nullptr, SOCK_CLOEXEC);
        if (connection >= 0) {
            PUSH(fixture->connections, connection);
            return connection;
        }
        assert_false(fixture->wait.done);
        run_loop_once();
    }
}

static void send_status(int connection, int status) {
    assert_true(dprintf(connection,
                        "HTTP/1.1 %d X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
                        status) > 0);
}

/* Starts one request with an exec plugin. */
static int set_up(void **state) {
    struct fixture *fixture = NEW(struct fixture);
    *state = fixture;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof(address);
    fixture->listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fixture->listener < 0 || bind(fixture->listener, (struct sockaddr *)&address, size) < 0 ||
        listen(fixture->listener, 4) < 0 ||
        getsockname(fixture->listener, (struct sockaddr *)&address, &size) < 0)
        return -1;

    AUTO_FREE char *server = format_string("http://127.0.0.1:%d", ntohs(address.sin_port));
    assert_int_equal(
        api_open(&fixture->api, &(struct kubeconfig_request){.master = server}, &fixture->error),
        0);
    struct exec_plugin *plugin = &fixture->api.credentials.config.exec;
    plugin->api_version = copy_string(EXEC_API_VERSION);
    PUSH(plugin->arguments, copy_string("echo"));
    PUSH(plugin->arguments,
         copy_string("{\"apiVersion\": \"" EXEC_API_VERSION "\", \"status\": {\"token\": \"t\"}}"));
    fixture->wait.error = &fixture->error;
    fixture->request =
        (struct api_request){.finished = api_wait_finished, .context = &fixture->wait};
    api_start(&fixture->api, &fixture->request, "/version", nullptr);
    return 0;
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;
    api_cancel(&fixture->request);
    api_close(&fixture->api);
    FOR_EACH(connection, fixture->connections)
        close(*connection);
    RELEASE(fixture->connections);
    close(fixture->listener);
    free(fixture);
    return 0;
}

static void reject_and_accept_retry(struct fixture *fixture, int connection) {
    send_status(connection, 401);
    send_status(accept_connection(fixture), 200);
    loop_run_until(&fixture->wait.done);
    assert_int_equal(fixture->wait.status, 200);
}

static void test_401_for_current_credentials_reruns_the_plugin(void **state) {
    struct fixture *fixture = *state;
    int connection = accept_connection(fixture);
    assert_int_equal(fixture->api.credentials.generation, 1);
    reject_and_accept_retry(fixture, connection);
    assert_int_equal(fixture->api.credentials.generation, 2);
}

static void test_late_401_for_replaced_credentials_does_not_rerun_the_plugin(void **state) {
    struct fixture *fixture = *state;
    struct credentials *credentials = &fixture->api.credentials;
    int connection = accept_connection(fixture);
    /* What the 401 of a concurrent request causes. */
    credentials_invalidate(credentials, 1);
    assert_int_equal(credentials_prepare(credentials, &fixture->error), 0);
    while (process_is_running(&credentials->plugin))
        run_loop_once();
    assert_int_equal(credentials->generation, 2);

    reject_and_accept_retry(fixture, connection);
    assert_int_equal(credentials->generation, 2);
}

int main() {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_401_for_current_credentials_reruns_the_plugin, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(
            test_late_401_for_replaced_credentials_does_not_rerun_the_plugin, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
