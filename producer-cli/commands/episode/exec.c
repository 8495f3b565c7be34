#include <event2/event.h>
#include <string.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "common/base/text.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/commands/episode/session.h"
#include "producer-cli/commands/output/as_program.h"
#include "producer-cli/commands/output/print.h"

enum { INPUT_CHUNK_BYTES = 128 * 1024 };

static const Option options[] = {
    LOCAL_EPISODE_OPTION,
    {"interactive", NULL, "Give it this command's stdin", 'i'},
    {"tty", NULL, "Run it on a terminal", 't'},
    {"workdir", "FOLDER", "Where it runs", 'w'},
    {"env", "NAME=VALUE", "Set a variable; may be repeated", 'e'},
    {"user", "NAME", "Whom it runs as, in an episode that has --user or --writable-root", 'u'},
    {"timeout", "TIME", "Its time limit, in place of the episode's --timeout"},
    {"output-limit", "SIZE", "In place of the episode's"},
    {"json", NULL, "Print the reply as JSON, in place of the output"},
    {0},
};

/* Stdin on its way to the call. One message is away at a time, so they stay in order. */
typedef struct Typing {
    EpisodeSession *session;
    struct event *readable;
    json_int_t offset;
    bool has_ended;
    struct winsize size;
} Typing;

static struct winsize window_size(void) {
    struct winsize size = {0};
    if (ioctl(STDIN_FILENO, TIOCGWINSZ, &size) < 0)
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    return size;
}

static void on_taken(void *context, json_t *message) {
    Typing *typing = context;
    if (!typing->has_ended && reply_status(json_object_get(message, "reply")) == STATUS_OK)
        event_add(typing->readable, NULL);
}

static void send_input(Typing *typing, json_t *call, DialListener *listener) {
    const EpisodeSession *session = typing->session;
    json_object_set_new(call, "kind", json_string("input"));
    json_object_set_new(call, "target", json_string(dialed_key(session->dialed)));
    dialer_call(session->dialer, json_pack("{ss so}", "to", session->id, "call", call), DIAL_ONCE,
                listener, typing);
}

static void on_readable(int fd, UNUSED short events, void *context) {
    Typing *typing = context;
    AUTO(free) char *data = xrealloc(NULL, INPUT_CHUNK_BYTES, 1);
    ssize_t size = read(fd, data, INPUT_CHUNK_BYTES);
    if (size < 0 && (errno == EINTR || errno == EAGAIN))
        event_add(typing->readable, NULL);
    if (!typing->session->dialed || event_pending(typing->readable, EV_READ, NULL))
        return;
    typing->has_ended = size <= 0;
    AUTO(buffer_clear) Buffer text = {0};
    base64_append(&text, (Bytes){data, size > 0 ? (size_t)size : 0});
    send_input(typing,
               json_pack("{ss sI sb}", "base64", buffer_bytes(&text).data, "offset", typing->offset,
                         "end", typing->has_ended),
               on_taken);
    typing->offset += size;
}

static void attend(EpisodeSession *session, bool is_interactive, bool has_terminal) {
    Typing typing = {session, .size = window_size()};
    typing.readable = event_new(session->loop, STDIN_FILENO, EV_READ, on_readable, &typing);
    struct termios saved = {0};
    bool is_raw = is_interactive && has_terminal && tcgetattr(STDIN_FILENO, &saved) == 0;
    struct termios raw = saved;
    cfmakeraw(&raw);
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSANOW, &raw);
    if (is_interactive)
        event_add(typing.readable, NULL);
    for (; !session->reply; session_turn(session)) {
        struct winsize size = is_raw ? window_size() : typing.size;
        if (memcmp(&size, &typing.size, sizeof size) != 0)
            send_input(&typing, json_pack("{si si}", "rows", size.ws_row, "columns", size.ws_col),
                       NULL);
        typing.size = size;
    }
    /* The flush drops what the jail may have had the terminal type back, for the caller's shell. */
    if (is_raw)
        tcsetattr(STDIN_FILENO, TCSAFLUSH, &saved);
    event_free(typing.readable);
}

static int describe(Call *call, json_t **out, Error *error) {
    json_auto_t *argv = json_array();
    json_auto_t *env = json_object();
    size_t first = call->operands.count > 2 && text_equal(call->operands.items[1], "--") ? 2 : 1;
    bool failed = false;
    for (size_t i = first; i < call->operands.count; i++)
        failed |= json_array_append_new(argv, json_string(call->operands.items[i])) < 0;
    Strings variables = call_values(call, "env");
    FOR_EACH (variable, variables) {
        const char *equals = strchr(*variable, '=');
        if (!equals)
            return error_set(error, -EINVAL, "-e: '%s' is not NAME=VALUE", *variable);
        failed |= json_object_setn_new(env, *variable, (size_t)(equals - *variable),
                                       json_string(equals + 1)) < 0;
    }
    *out = json_pack("{sO sO ss* ss* ss* ss* sb sb sb}", "argv", argv, "env", env, "cwd",
                     call_value(call, "workdir"), "user", call_value(call, "user"), "timeout",
                     call_value(call, "timeout"), "limit", call_value(call, "output-limit"),
                     "interactive", call_has(call, "interactive"), "terminal",
                     call_has(call, "tty"), "stream", !call_has(call, "json"));
    struct winsize size = window_size();
    if (*out && call_has(call, "tty") && size.ws_row && size.ws_col)
        json_object_update_new(*out,
                               json_pack("{si si}", "rows", size.ws_row, "columns", size.ws_col));
    if (!failed && *out)
        return 0;
    json_decref(*out);
    return error_set(error, -EINVAL, "an argument is not UTF-8");
}

static MaybeLong number_in(const json_t *reply, const char *name) {
    const json_t *value = json_object_get(reply, name);
    return (MaybeLong){json_is_integer(value), json_integer_value(value)};
}

static int exec(Call *call, Error *error) {
    json_t *request = NULL;
    int r = describe(call, &request, error);
    if (r < 0)
        return r;
    AUTO(session_close) EpisodeSession session;
    session_open(&session, call, NULL, call->operands.items[0]);
    interrupt_catch();
    session_send(&session, request, DIAL_ONCE);
    attend(&session, call_has(call, "interactive"), call_has(call, "tty"));

    const json_t *reply = session.reply;
    Result result = {.run = {reply_status(reply), .reason = reply_text(reply, "reason"),
                             .exit_code = number_in(reply, "exit_code"),
                             .signal = number_in(reply, "signal")}};
    if (call_has(call, "json"))
        print_json(json_incref(session.reply));
    else if (!text_equal(result.run.reason, "ok") && !text_equal(result.run.reason, "exit_code"))
        say("%s", reply_text(reply, "message"));
    else if (json_is_true(json_object_get(reply, "stdout_truncated")) ||
             json_is_true(json_object_get(reply, "stderr_truncated")))
        say("part of the output was left out; raise --output-limit, or use a file and 'mayfly cp'");
    if (text_equal(result.run.reason, "file_error"))
        return EXIT_CANNOT_EXECUTE;
    return interrupt_signal() ? EXIT_SIGNAL_BASE + interrupt_signal()
                              : as_program_exit_code(&result);
}

const Command command_exec = {
    .name = "exec",
    .operands = "ID COMMAND...",
    .summary = "Run a command in an open episode",
    .details = "Its output comes as it is written, and its exit code is as for 'mayfly run'.\n"
               "Options go before the id. Ctrl-C kills the command, and leaves the episode open.",
    .example = "mayfly exec -w /tmp -e CI=1 $box make test\nmayfly exec -it $box bash",
    .options = {options},
    .operands_min = 2,
    .operands_max = OPERANDS_ANY,
    .runs_program = true,
    .run = exec,
};
