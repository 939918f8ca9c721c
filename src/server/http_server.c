#include "server/http_server.h"

#include <fcntl.h>
#include <microhttpd.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

/* Above this limit, each new connection evicts an existing one, so slow or idle clients cannot
 * exhaust a port. */
constexpr int CLIENT_LIMIT = 256;
constexpr int IDLE_TIMEOUT_SECONDS = 30;
constexpr size_t MEMORY_PER_CLIENT = 16 << 10;
constexpr int MAX_ACCEPTS_PER_ITERATION = 32;

struct client {
    int fd;
    struct address peer;
    bool is_evicted;
    byte_vector body;
    struct client *prev, *next;
};

static void run_daemon(void *context) {
    struct http_server *server = context;
    MHD_run(server->daemon);
    MHD_UNSIGNED_LONG_LONG milliseconds;
    if (MHD_get_timeout(server->daemon, &milliseconds) == MHD_YES)
        timer_start_after(&server->timer, (usec)milliseconds * MILLISECOND);
    else
        timer_stop(&server->timer);
}

static int get_connection_fd(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

/* Evicts the oldest connection from the address of `new_client` if that address has more than a
 * quarter of CLIENT_LIMIT, otherwise the oldest connection. `new_client` may be NULL. Returns false
 * if there is none to evict. */
static bool evict_client(struct http_server *server, const struct client *new_client) {
    struct client *oldest = nullptr, *oldest_same_address = nullptr;
    size_t same_address_count = 0;
    for (struct client *client = server->clients; client != new_client; client = client->next) {
        if (client->is_evicted)
            continue;
        if (!oldest)
            oldest = client;
        if (new_client && address_equal(&client->peer, &new_client->peer)) {
            if (!oldest_same_address)
                oldest_same_address = client;
            same_address_count++;
        }
    }
    struct client *evicted = same_address_count > CLIENT_LIMIT / 4 ? oldest_same_address : oldest;
    if (!evicted)
        return false;
    shutdown(evicted->fd, SHUT_RDWR);
    evicted->is_evicted = true;
    server->client_count--;
    return true;
}

static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode code) {
    struct http_server *server = context;
    struct client *client = *state;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        if (!client->is_evicted)
            server->client_count--;
        DL_DELETE(server->clients, client);
        RELEASE(client->body);
        free(client);
        return;
    }
    client = NEW(struct client);
    *state = client;
    client->fd = get_connection_fd(connection);
    address_from_socket(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr,
        &client->peer);
    DL_APPEND(server->clients, client);
    server->client_count++;
    if (server->client_count > CLIENT_LIMIT)
        evict_client(server, client);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *upload, size_t *upload_size, void **state) {
    struct http_server *server = context;
    /* Answering before the request is complete would close the connection. */
    struct client *client =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    if (!*state || *upload_size) {
        if (*upload_size && client->body.count < server->body_limit)
            APPEND(client->body, upload, *upload_size);
        *state = server;
        *upload_size = 0;
        return MHD_YES;
    }
    struct http_request request = {
        .method = method,
        .path = path,
        .argument = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "of"),
        .limit = MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "limit"),
        .body = &client->body};
    struct sockaddr_in6 local = {}; /* sin6_port has the offset of sin_port */
    getsockname(get_connection_fd(connection), (struct sockaddr *)&local,
                &(socklen_t){sizeof(local)});
    address_from_socket((struct sockaddr *)&local, &request.local_address);
    request.local_port = ntohs(local.sin6_port);

    struct http_reply reply = {.status = MHD_HTTP_NOT_FOUND,
                               .content_type = "text/plain; charset=utf-8"};
    server->handle(server->context, &request, &reply);
    RELEASE(client->body);
    if (!reply.body.count)
        append_string(&reply.body, "404 page not found\n");
    struct MHD_Response *response = check_allocation(
        MHD_create_response_from_buffer(reply.body.count, reply.body.items, MHD_RESPMEM_MUST_FREE));
    MHD_add_response_header(response, "Content-Type", reply.content_type);
    MHD_add_response_header(response, "X-Content-Type-Options", "nosniff");
    AUTO_FREE char *value = format_string("%u", reply.header_value);
    if (reply.header)
        MHD_add_response_header(response, reply.header, value);
    enum MHD_Result queued = MHD_queue_response(connection, reply.status, response);
    MHD_destroy_response(response);
    return queued;
}

/* Returns false, with errno set, if file descriptors or memory are exhausted. */
static bool start_daemon(struct http_server *server) {
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, nullptr, nullptr, on_request, server,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server, MHD_OPTION_CONNECTION_LIMIT,
        (unsigned)CLIENT_LIMIT * 4, MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_TIMEOUT_SECONDS,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, MEMORY_PER_CLIENT, MHD_OPTION_END);
    if (!server->daemon)
        return false;
    int epoll = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    int duplicate = fcntl(epoll, F_DUPFD_CLOEXEC, 0);
    if (duplicate < 0) {
        int error_number = errno;
        http_server_close(server);
        errno = error_number;
        return false;
    }
    reader_open(&server->events, duplicate, run_daemon, server);
    timer_open(&server->timer, run_daemon, server);
    return true;
}

void http_server_close(struct http_server *server) {
    reader_close(&server->events);
    timer_close(&server->timer);
    if (server->daemon)
        MHD_stop_daemon(server->daemon);
    server->daemon = nullptr;
}

/* The pending connections stay in the listen queue. */
static void pause_listener(struct listener *listener, int error_number) {
    static usec next_warning_time;
    if (get_monotonic_time() >= next_warning_time) {
        next_warning_time = get_monotonic_time() + MINUTE;
        log_warning("cannot accept HTTP connections: %s; retrying", strerror(error_number));
    }
    reader_pause(&listener->reader);
}

static void accept_connections(void *context) {
    struct listener *listener = context;
    struct http_server *server = listener->server;
    if (!server->daemon && !start_daemon(server)) {
        pause_listener(listener, errno);
        return;
    }
    for (int i = 0; i < MAX_ACCEPTS_PER_ITERATION; i++) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof(peer);
        int fd = accept4(reader_get_fd(&listener->reader), (struct sockaddr *)&peer, &size,
                         SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd < 0) {
            /* These errors also occur with an empty queue, so only the first call shows that a
             * client is waiting. */
            bool is_exhausted =
                errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM;
            if (i == 0 && is_exhausted && !evict_client(server, nullptr))
                pause_listener(listener, errno);
            break;
        }
        MHD_add_connection(server->daemon, fd, (struct sockaddr *)&peer, size);
    }
    run_daemon(server);
}

int listener_open(struct listener *listener, struct http_server *server,
                  const struct address *address, uint16_t port, bool is_ipv6_only,
                  struct error *error) {
    struct sockaddr_storage local;
    socklen_t size = address_to_socket(address, port, &local);
    int fd = socket(local.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        if (local.ss_family == AF_INET6)
            setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){is_ipv6_only}, sizeof(int));
    }
    if (fd < 0 || bind(fd, (struct sockaddr *)&local, size) < 0 || listen(fd, SOMAXCONN) < 0) {
        int error_number = errno;
        if (fd >= 0)
            close(fd);
        error_set(error, "cannot listen on %s: %s", address_port_to_string(address, port).text,
                  strerror(error_number));
        return -error_number;
    }
    listener->server = server;
    reader_open(&listener->reader, fd, accept_connections, listener);
    return 0;
}

/* Binds and listens. Replaces a stale socket file, but not one that accepts connections. */
static int bind_unix_socket(int fd, const struct sockaddr_un *address, struct error *error) {
    const char *path = address->sun_path;
    if (connect(fd, (const struct sockaddr *)address, sizeof(*address)) == 0)
        return FAIL(error, "another agent answers on %s; give this one its own --runtime-dir",
                    path);
    unlink(path);
    mode_t previous_mask = umask(0177);
    int result = bind(fd, (const struct sockaddr *)address, sizeof(*address));
    umask(previous_mask);
    if (result < 0 || listen(fd, SOMAXCONN) < 0)
        return FAIL(error, "cannot listen on %s: %s", path, strerror(errno));
    return 0;
}

int listener_open_unix(struct listener *listener, struct http_server *server, const char *path,
                       struct error *error) {
    struct sockaddr_un local = {.sun_family = AF_UNIX};
    if (snprintf(local.sun_path, sizeof(local.sun_path), "%s", path) >= (int)sizeof(local.sun_path))
        return FAIL(error, "the path %s is too long for a socket", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return FAIL(error, "cannot create a socket for %s: %s", path, strerror(errno));
    int result = bind_unix_socket(fd, &local, error);
    if (result < 0) {
        close(fd);
        return result;
    }
    listener->server = server;
    reader_open(&listener->reader, fd, accept_connections, listener);
    return 0;
}

void listener_close(struct listener *listener) {
    reader_close(&listener->reader);
}
