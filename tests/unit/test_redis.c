/* The Redis clients, against a real redis-server on a Unix socket. */
#include <fcntl.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "common/redis/async.h"
#include "tests/unit/unit.h"

enum { START_TRIES = 3000, START_PAUSE_US = 10000, REQUESTS = 1000 };

static char folder[] = "/tmp/mayfly-test-XXXXXX";
static char *socket_path;
static pid_t server;

static Redis *client(const char *login) {
    AUTO(free) char *url = xasprintf("unix://%s@%s?db=3", login, socket_path);
    Redis *redis = NULL;
    assert_int_equal(redis_new(url, &redis, NULL), 0);
    return redis;
}

static void start_server(void) {
    server = fork();
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        execlp("redis-server", "redis-server", "--port", "0", "--unixsocket", socket_path, "--save",
               "", "--requirepass", "sesame", "--logfile", "/dev/null", NULL);
        _exit(EXIT_FAILURE);
    }
    AUTO(redis_free) Redis *redis = client(":sesame");
    for (int i = 0; redis_connect(redis, NULL) < 0; i++) {
        assert_true(i < START_TRIES);
        usleep(START_PAUSE_US);
    }
}

static void stop_server(void) {
    kill(server, SIGKILL);
    waitpid(server, NULL, 0);
    unlink(socket_path);
}

static int set_up(UNUSED void **state) {
    assert_non_null(mkdtemp(folder));
    socket_path = xasprintf("%s/socket", folder);
    start_server();
    return 0;
}

static int tear_down(UNUSED void **state) {
    stop_server();
    free(socket_path);
    return rmdir(folder);
}

static void large_binary_values_round_trip(UNUSED void **state) {
    AUTO(redis_free) Redis *redis = client(":sesame");
    Bytes value = {.size = 17 << 20};
    AUTO(free) char *data = xcalloc(value.size, 1);
    data[value.size - 1] = '\n';
    value.data = data;

    AUTO(redis_pipeline_clear) RedisPipeline pipeline = {0};
    redis_pipeline_add_words(&pipeline, (Bytes[]){bytes_of("SET"), bytes_of("a b"), value}, 3);
    redis_pipeline_add(&pipeline, "GET %s", "a b");
    redis_pipeline_add(&pipeline, "INCR %s", "a b");
    AUTO(redis_replies_clear) RedisReplies replies = {0};
    assert_int_equal(redis_exchange(redis, &pipeline, &replies, NULL), 0);
    assert_int_equal(replies.count, 3);
    assert_true(bytes_equal((Bytes){replies.items[1]->str, replies.items[1]->len}, value));
    assert_int_equal(redis_reply_check(redis, replies.items[2], NULL), -EREMOTEIO);
}

static void a_refused_login_is_named(UNUSED void **state) {
    AUTO(redis_free) Redis *wrong = client(":hunter2");
    AUTO(redis_free) Redis *missing = client("");
    Error error;
    assert_int_equal(redis_connect(wrong, &error), -EACCES);
    assert_contains(error.text, "refused the user name or password");
    assert_null(strstr(error.text, "hunter2"));
    assert_int_equal(redis_connect(missing, &error), -EACCES);
    assert_contains(error.text, "wants a password");
}

static void login_database_and_scripts_outlast_a_restart(UNUSED void **state) {
    AUTO(redis_free) Redis *redis = client(":sesame");
    const char *script = redis_add_script(redis, "return 7");
    assert_int_equal(redis_command(redis, NULL, NULL, "EVALSHA %s 0", script), 0);
    stop_server();
    start_server();
    assert_int_equal(redis_command(redis, NULL, NULL, "EVALSHA %s 0", script), 0);
    AUTO(freeReplyObject) redisReply *reply = NULL;
    assert_int_equal(redis_command(redis, &reply, NULL, "CLIENT INFO"), 0);
    assert_contains(reply->str, " db=3 ");

    assert_int_equal(redis_command(redis, NULL, NULL, "SCRIPT FLUSH"), 0);
    assert_int_equal(redis_command(redis, NULL, NULL, "EVALSHA %s 0", script), -EREMOTEIO);
    assert_int_equal(redis_command(redis, NULL, NULL, "EVALSHA %s 0", script), 0);
}

static long long connection_id(Redis *redis) {
    AUTO(freeReplyObject) redisReply *reply = NULL;
    assert_int_equal(redis_command(redis, &reply, NULL, "CLIENT ID"), 0);
    return reply->integer;
}

/* tests/e2e/test_doctor.py runs this on Redis 6 too, which words the error differently. */
static void a_script_that_meets_a_replica_leads_to_a_new_connection(UNUSED void **state) {
    AUTO(close) int primary = socket(AF_INET, SOCK_STREAM, 0); /* It never listens. */
    struct sockaddr_in address = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    assert_int_equal(bind(primary, (struct sockaddr *)&address, sizeof address), 0);
    getsockname(primary, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    AUTO(redis_free) Redis *redis = client(":sesame");
    int port = ntohs(address.sin_port);
    assert_int_equal(redis_command(redis, NULL, NULL, "REPLICAOF 127.0.0.1 %d", port), 0);

    long long before = connection_id(redis);
    Error error;
    int r = redis_command(redis, NULL, &error, "EVAL %s 1 k", "redis.call('SET', KEYS[1], 1)");
    assert_int_equal(redis_command(redis, NULL, NULL, "REPLICAOF NO ONE"), 0);
    assert_int_equal(r, -EREMOTEIO);
    assert_contains(error.text, "READONLY");
    assert_true(connection_id(redis) > before);
}

static void the_socket_closes_on_exec(UNUSED void **state) {
    int next_fd = dup(STDERR_FILENO);
    close(next_fd);
    AUTO(redis_free) Redis *redis = client(":sesame");
    assert_int_equal(redis_connect(redis, NULL), 0);
    assert_int_equal(fcntl(next_fd, F_GETFD), FD_CLOEXEC);
}

typedef struct Tally {
    int successes;
    int failures;
    Error error;
} Tally;

static void count_reply(void *context, const RedisReplies *replies, const Error *error) {
    Tally *tally = context;
    if (replies) {
        assert_int_equal(replies->items[1]->integer, ++tally->successes);
    } else {
        tally->failures++;
        tally->error = *error;
    }
}

static void send_count(RedisAsync *async, const char *first, Tally *tally) {
    RedisPipeline pipeline = {0};
    redis_pipeline_add(&pipeline, "%s", first);
    redis_pipeline_add(&pipeline, "INCRBY counter %d", strcmp(first, "PING") == 0);
    redis_async_send(async, &pipeline, count_reply, tally);
}

static void requests_on_a_loop_keep_their_order_and_fail_alone(UNUSED void **state) {
    struct event_base *loop = event_base_new();
    RedisAsync *async = NULL;
    assert_int_equal(redis_async_new(loop, client(":sesame"), &async, NULL), 0);
    Tally tally = {0};
    for (int i = 0; i < REQUESTS; i++)
        send_count(async, i % 10 == 0 ? "NONSENSE" : "PING", &tally);
    while (tally.successes + tally.failures < REQUESTS)
        event_base_loop(loop, EVLOOP_ONCE);
    assert_int_equal(tally.failures, REQUESTS / 10);
    assert_contains(tally.error.text, "NONSENSE");

    /* A server that stalls is a failure too, and the loop is not held meanwhile. */
    kill(server, SIGSTOP);
    waitpid(server, NULL, WUNTRACED);
    send_count(async, "PING", &tally);
    event_base_loop(loop, EVLOOP_NONBLOCK);
    assert_int_equal(tally.failures, REQUESTS / 10);
    while (tally.failures == REQUESTS / 10)
        event_base_loop(loop, EVLOOP_ONCE);
    assert_contains(tally.error.text, "timed out");
    kill(server, SIGCONT);
    redis_async_free(async);
    event_base_free(loop);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(large_binary_values_round_trip),
        cmocka_unit_test(a_refused_login_is_named),
        cmocka_unit_test(login_database_and_scripts_outlast_a_restart),
        cmocka_unit_test(a_script_that_meets_a_replica_leads_to_a_new_connection),
        cmocka_unit_test(the_socket_closes_on_exec),
        cmocka_unit_test(requests_on_a_loop_keep_their_order_and_fail_alone),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
