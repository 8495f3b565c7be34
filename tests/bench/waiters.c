/*
 * usage: bench_waiters COUNT [--local]
 * Has COUNT callers wait at once on one client, in a loop of its own, as a server would. Caller N
 * runs `printf N`, and prints N, the status and the output. On a fleet, each id has two callers.
 * Settings come from the environment.
 */
#include <event2/event.h>

#include "common/base/log.h"
#include "producer-cli/client/client.h"

static struct event_base *loop;
static long unanswered;

static void on_answer(void *context, Result *taken, const char *failure) {
    AUTO(free) char *number = context;
    AUTO(result_free) Result *result = taken;
    Bytes out = result ? result->run.out.kept : bytes_of(failure);
    printf("%s %s %.*s\n", number, result ? status_name(result->run.status) : "-", (int)out.size,
           out.size ? out.data : "");
    if (--unanswered == 0)
        event_base_loopbreak(loop);
}

int main(int argc, char **argv) {
    if (argc < 2)
        return 2;
    bool local = argc > 2;
    loop = event_base_new();
    AUTO(settings_free) Settings *settings = settings_new();
    Client *client = NULL;
    Error error;
    if (settings_finish(settings, &error) < 0 ||
        client_open(&client, settings, (ClientOptions){local, .patient = true, .loop = loop},
                    &error) < 0) {
        log_error("%s", error.text);
        return 1;
    }
    unanswered = strtol(argv[1], NULL, 10);
    for (long n = 0; n < unanswered; n++) {
        Job *job = job_new();
        job->batch = arena_printf(&job->arena, "waiters-%d", getpid());
        job->id = arena_printf(&job->arena, "%ld", local ? n : n / 2);
        *LIST_ADD(&job->arena, &job->argv) = "printf";
        const char *number = arena_printf(&job->arena, "%ld", n);
        *LIST_ADD(&job->arena, &job->argv) = number;
        client_run(client, job, on_answer, xstrdup(number));
    }
    event_base_dispatch(loop);
    client_close(client);
    event_base_free(loop);
    return 0;
}
