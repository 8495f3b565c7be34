/* What the launcher accepts from a worker that may have been taken over. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "worker/jail/client/plan.h"
#include "worker/jail/client/warm.h"
#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/protocol.h"

#define DIGEST "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define STRINGS(...)                                                                               \
    (Strings) {                                                                                    \
        (const char *[]){__VA_ARGS__}, COUNT_OF(((const char *[]){__VA_ARGS__}))                   \
    }

static int lowest_free_fd(void) {
    AUTO(close) int fd = open("/dev/null", O_RDONLY);
    return fd;
}

/* Sends it to ourselves, and checks that the receiver is left with no descriptor. */
static int deliver(const JailMessage *message) {
    int sockets[2], before = lowest_free_fd();
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    int with_sockets = lowest_free_fd();
    assert_int_equal(jail_message_send(sockets[0], message, 0), 0);
    JailMessage received;
    int result = jail_message_receive(sockets[1], &received, 0);
    for (size_t slot = 0; slot < JAIL_SLOTS; slot++)
        assert_int_equal(received.fds[slot] >= 0, result == 0 && message->fds[slot] >= 0);
    jail_message_close(&received);
    assert_int_equal(lowest_free_fd(), with_sockets);
    close(sockets[0]);
    close(sockets[1]);
    assert_int_equal(lowest_free_fd(), before);
    return result;
}

static JailMessage good_opening(void) {
    JailMessage message = jail_message(JAIL_MESSAGE_OPEN);
    message.opening.limits = (JailLimits){
        .timeout_ms = 1, .memory_bytes = 1, .scratch_bytes = 1, .processes = 1, .cpus = 0.5};
    return message;
}

static JailMessage good_start(void) {
    JailMessage message = jail_message(JAIL_MESSAGE_START);
    for (int slot = JAIL_SLOT_STDIN; slot <= JAIL_SLOT_PLAN; slot++)
        message.fds[slot] = STDERR_FILENO;
    return message;
}

#define assert_refused(good, change)                                                               \
    do {                                                                                           \
        JailMessage message = good();                                                              \
        assert_int_equal(deliver(&message), 0);                                                    \
        message.change;                                                                            \
        assert_int_equal(deliver(&message), -EBADMSG);                                             \
    } while (0)

static void an_opening_is_checked(UNUSED void **state) {
    assert_refused(good_opening, opening.limits.timeout_ms = 0);
    assert_refused(good_opening, opening.limits.timeout_ms = UINT64_MAX);
    assert_refused(good_opening, opening.limits.grace_ms = UINT64_MAX);
    assert_refused(good_opening, opening.limits.memory_bytes = 0);
    assert_refused(good_opening,
                   opening.limits.scratch_bytes = 0); /* To tmpfs, that is no limit. */
    assert_refused(good_opening, opening.limits.processes = UINT64_MAX);
    assert_refused(good_opening, opening.limits.cpus = NAN);
    assert_refused(good_opening, opening.limits.cpus = -1);
    assert_refused(good_opening, opening.layer[0] = '/');
}

static void a_start_is_checked(UNUSED void **state) {
    assert_refused(good_start, fds[JAIL_SLOT_PLAN] = -1);
    assert_refused(good_start, fds[JAIL_SLOT_STDOUT] = -1);
    assert_refused(good_start, fds[JAIL_SLOT_NAMESPACES] = STDERR_FILENO);
}

static int prepare(const char *image, uint8_t runtime) {
    JailMessage message = jail_message(JAIL_MESSAGE_PREPARE);
    message.fds[JAIL_SLOT_OBJECT] = STDERR_FILENO;
    memcpy(message.kind.image, image, strnlen(image, sizeof message.kind.image));
    message.kind.runtime = runtime;
    return deliver(&message);
}

static void an_image_is_named_only_by_digest(UNUSED void **state) {
    assert_int_equal(prepare("", JAIL_NATIVE), 0);
    assert_int_equal(prepare(DIGEST, JAIL_GVISOR), 0);
    assert_int_equal(prepare(DIGEST, JAIL_RUNTIMES), -EBADMSG);
    assert_int_equal(prepare(DIGEST "0", JAIL_NATIVE), -EBADMSG);
    assert_int_equal(prepare(&DIGEST[1], JAIL_NATIVE), -EBADMSG);
    char climbing[] = DIGEST;
    memset(climbing, '.', 2);
    climbing[2] = '/';
    assert_int_equal(prepare(climbing, JAIL_NATIVE), -EBADMSG);
}

static void packets_of_the_wrong_size_or_type_are_refused(UNUSED void **state) {
    int sockets[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    static uint32_t packet[4096] = {JAIL_MESSAGE_KILL};
    const size_t sizes[] = {8, 1, 7, 9, sizeof packet};
    JailMessage message;
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        assert_int_equal(write(sockets[0], packet, sizes[i]), sizes[i]);
        assert_int_equal(jail_message_receive(sockets[1], &message, 0), i ? -EBADMSG : 0);
    }
    packet[0] = JAIL_MESSAGE_TYPES;
    assert_int_equal(write(sockets[0], packet, 8), 8);
    assert_int_equal(jail_message_receive(sockets[1], &message, 0), -EBADMSG);
    close(sockets[0]);
    close(sockets[1]);
}

static void last_words_survive_a_reset(UNUSED void **state) {
    int sockets[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets), 0);
    JailMessage message = jail_message(JAIL_MESSAGE_KILL);
    assert_int_equal(jail_message_send(sockets[0], &message, 0), 0);
    assert_int_equal(jail_message_send(sockets[1], &message, 0), 0);
    close(sockets[0]);
    assert_int_equal(jail_message_receive(sockets[1], &message, 0), 0);
    assert_int_equal(jail_message_receive(sockets[1], &message, 0), -EPIPE);
    close(sockets[1]);
}

static void paths_stay_beneath_their_folder(UNUSED void **state) {
    const char *good[] = {"a", "a/b", "...", ".a", "a..", "..a/b c"};
    const char *bad[] = {"", "/", "/a", "a/", "a//b", ".", "..", "a/..", "a/./b", "../a"};
    for (size_t i = 0; i < COUNT_OF(good); i++)
        assert_true(jail_path_is_valid(good[i]));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_false(jail_path_is_valid(bad[i]));
    char name[NAME_MAX + 2] = "";
    assert_true(jail_path_is_valid(memset(name, 'a', NAME_MAX)));
    assert_false(jail_path_is_valid(memset(name, 'a', NAME_MAX + 1)));
}

static int write_example(void) {
    JailFile files[] = {
        {"a/b", JAIL_FILE_REGULAR, {"x\0y", 3}, .executable = true, .mode = 0777},
        {"c", JAIL_FILE_FOLDER, .mode = 04700, .mtime_ns = 5},
        {"d", JAIL_FILE_BLOB, bytes_of(DIGEST)},
    };
    JailCommand command = {.argv = STRINGS("echo", ""), .env = STRINGS("A=1")};
    return jail_plan_write(&command, (JailFiles){files, 3}, NULL);
}

static void a_plan_arrives_whole(UNUSED void **state) {
    AUTO(close) int fd = write_example();
    JailPlan plan;
    assert_int_equal(jail_plan_map(&plan, fd), 0);
    assert_string_equal(plan.argv[0], "echo");
    assert_string_equal(plan.argv[1], "");
    assert_null(plan.argv[2]);
    assert_string_equal(plan.env[0], "A=1");
    assert_null(plan.env[1]);

    JailPlanEntry entry;
    assert_int_equal(jail_plan_next(&plan, &entry), 1);
    assert_memory_equal(entry.content, "x\0y", 3);
    assert_true(entry.file.mode == 0755 && !entry.file.writable);
    assert_int_equal(jail_plan_next(&plan, &entry), 1);
    assert_true(entry.file.mode == 0700 && entry.file.writable && entry.file.mtime_ns == 5);
    assert_int_equal(jail_plan_next(&plan, &entry), 1);
    assert_string_equal(entry.content, DIGEST);
    assert_int_equal(jail_plan_next(&plan, &entry), 0);
    jail_plan_unmap(&plan);
}

static int read_through(const char *data, size_t size) {
    JailPlan plan;
    int result = jail_plan_parse(&plan, data, size);
    if (result < 0)
        return result;
    for (JailPlanEntry entry; (result = jail_plan_next(&plan, &entry)) > 0;) {
    }
    free(plan.argv);
    return result;
}

static void a_plan_that_is_cut_padded_or_unsealed_is_refused(UNUSED void **state) {
    AUTO(close) int fd = write_example();
    char data[512] = "";
    size_t size = (size_t)pread(fd, data, sizeof data, 0);
    for (size_t length = 0; length <= size + 1; length++)
        assert_int_equal(read_through(data, length), length == size ? 0 : -EBADMSG);

    AUTO(close) int unsealed = memfd_create("plan", MFD_ALLOW_SEALING);
    assert_int_equal(write(unsealed, data, size), size);
    JailPlan plan;
    assert_int_equal(jail_plan_map(&plan, unsealed), -EBADMSG);
}

static JailKind kind_of(Strings argv, Strings env) {
    JailKind kind = {0};
    jail_warm_describe(
        &(JailSpec){.warm_command = &(JailCommand){argv, env}, .warm_env = STRINGS("A=1")}, &kind);
    return kind;
}

static void a_template_is_told_nothing_of_the_job(UNUSED void **state) {
    Strings argv = STRINGS("python3", "main.py", "argument");
    const JailKind expected = {.warm = "=\0,\0python3\0main.py\0A=1"};
    JailKind kind = kind_of(argv, STRINGS("A=1", "TOKEN=secret"));
    assert_memory_equal(&kind, &expected, sizeof kind);

    assert_false(kind_of(argv, STRINGS("A=2")).warm[0]);
    assert_false(kind_of(argv, STRINGS("A=1", "PYTHONHASHSEED=0")).warm[0]);
    assert_false(kind_of(STRINGS("python3", "-u", "main.py"), STRINGS("A=1")).warm[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_opening_is_checked),
        cmocka_unit_test(a_start_is_checked),
        cmocka_unit_test(an_image_is_named_only_by_digest),
        cmocka_unit_test(packets_of_the_wrong_size_or_type_are_refused),
        cmocka_unit_test(last_words_survive_a_reset),
        cmocka_unit_test(paths_stay_beneath_their_folder),
        cmocka_unit_test(a_plan_arrives_whole),
        cmocka_unit_test(a_plan_that_is_cut_padded_or_unsealed_is_refused),
        cmocka_unit_test(a_template_is_told_nothing_of_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
