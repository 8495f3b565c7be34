#include <fcntl.h>

#include "common/base/io.h"
#include "producer-cli/client/batch/batch.h"
#include "producer-cli/client/host/interrupt.h"
#include "producer-cli/commands/episode/session.h"
#include "producer-cli/commands/frame/job_options.h"
#include "producer-cli/commands/output/print.h"

static const Option options[] = {
    {"local", NULL, "Use this machine's jail, with no Kafka or Redis (needs root)"},
    {"idle-timeout", "TIME", "Close it after this long without a call (default 10m)"},
    {"lifetime", "TIME", "Close it at this age (default the worker's ceiling, 4h)"},
    {"stream", NULL, "Let 'mayfly tail' follow the output of its calls"},
    {"id", "ID", "Its id, in place of a random one"},
    {"batch", "NAME", "The batch of its result"},
    {0},
};

static int make_job(Call *call, Job **out, Error *error) {
    json_auto_t *fields = json_pack(
        "{ss sb s{ss* ss*}}", "lane", "interactive", "stream", call_has(call, "stream"), "episode",
        "idle_timeout", call_value(call, "idle-timeout"), "lifetime", call_value(call, "lifetime"));
    AUTO(job_free) Job *job = NULL;
    int r = job_options_apply(call, fields, error);
    if (r < 0 || (r = job_from_json(fields, &job, error)) < 0)
        return r;
    job->id = call_value(call, "id") ?: arena_printf(&job->arena, "%.20s", random_id().hex);
    job->batch = call_value(call, "batch");
    if ((r = job_prepare(job, call->settings, error)) == 0)
        *out = TAKE(job);
    return r;
}

/* Unless `report_fd` is -1, it writes a line break there once open, and stays to the end. */
static int open_episode(Call *call, Job *taken, int *report_fd, Error *error) {
    AUTO(job_free) Job *job = taken;
    AUTO(client_close) Client *client = NULL;
    ClientOptions client_options = {call_has(call, "local"), .one_at_a_time = true};
    int r = client_open(&client, call->settings, client_options, error);
    if (r < 0)
        return r;
    interrupt_catch();
    AUTO(session_close) EpisodeSession session;
    session_open(&session, call, client, NULL);
    AUTO(opening_free) Opening *opening = NULL;
    if ((r = session_start(&session, client, TAKE(job), &opening, error)) < 0 || *report_fd < 0)
        return r;
    r = fd_write_all(*report_fd, bytes_of("\n"));
    fd_close(report_fd);
    while (r == 0 && opening->running && !interrupt_signal())
        client_turn(client);
    return 0;
}

/* The jail needs a process that outlives this command, and that holds none of its streams. */
static int open_in_background(Call *call, Job *job, Error *error) {
    int ends[2];
    pid_t child = pipe2(ends, O_CLOEXEC) < 0 ? -1 : fork();
    if (child == 0) {
        close(ends[0]);
        setsid();
        AUTO(close) int null = open("/dev/null", O_RDWR | O_CLOEXEC);
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            dup2(null, fd);
        if (open_episode(call, job, &ends[1], error) < 0)
            fd_write_all(ends[1], bytes_of(error->text));
        _exit(EXIT_SUCCESS);
    }
    job_free(job);
    if (child < 0)
        return error_errno(error, "cannot start a process");
    close(ends[1]);
    ssize_t size = read(ends[0], error->text, sizeof error->text - 1);
    close(ends[0]);
    if (size <= 0)
        return error_set(error, -EIO, "the process that holds the episode has died");
    error->text[size] = '\0';
    return error->text[0] == '\n' ? 0 : -EIO;
}

static int start(Call *call, Error *error) {
    Job *job = NULL;
    int r = make_job(call, &job, error);
    if (!job)
        return r;
    const char *id = arena_text(&call->arena, job->id);
    r = call_has(call, "local") ? open_in_background(call, job, error)
                                : open_episode(call, job, &(int){-1}, error);
    if (r == 0)
        print_line("%s", id);
    return r;
}

const Command command_start = {
    .name = "start",
    .operands = "",
    .summary = "Open an episode, a jail that lasts for many commands, and print its id",
    .details = "--timeout and --output-limit are the defaults of each call. The other limits are\n"
               "on the episode as a whole.",
    .example = "box=$(mayfly start --memory 2g)\nmayfly exec $box ls\nmayfly stop $box",
    .options = {options, job_options},
    .run = start,
};
