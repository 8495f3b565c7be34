/* Each thing that a jail needs of its host, shown by a job that runs into it. */
#include <sys/mman.h>

#include "common/model/result.h"
#include "producer-cli/client/client.h"
#include "producer-cli/commands/doctor/checkup.h"
#include "producer-cli/commands/output/print.h"

typedef struct Trial {
    const char *subject;
    const char *promise;
    const char *fix;
    const char *code;
    const char *fields; /* The rest of the job, as JSON. */
    Status status;
    const char *limit;       /* One that it has to hit. */
    int64_t cpu_percent_max; /* Of its wall time. */
    bool optional;
} Trial;

#define NEEDS_CONTROLLER(name)                                                                     \
    "give this process a cgroup with the " name " controller (under systemd, Delegate=yes)"

static const Trial jail_trials[] = {
    {"identity", "a job is uid 1000, with no capabilities",
     "allow user namespaces (sysctl user.max_user_namespaces)",
     "test $(id -u) = 1000 && grep -q '^CapBnd:.0*$' /proc/self/status"},
    {"seccomp", "system calls are filtered", "use a kernel with CONFIG_SECCOMP_FILTER",
     "grep -q '^Seccomp:.2' /proc/self/status"},
    {"files", "only scratch is writable", "let this process mount file systems (CAP_SYS_ADMIN)",
     "touch new && ! touch /usr/new && ! touch /workspace/new"},
    {"network", "a job has only its own loopback", "use a kernel with CONFIG_NET_NS",
     "test $(wc -l < /proc/net/route) -le 1 && grep -q lo: /proc/net/dev"},
    {"memory limit", "a job that outgrows it is stopped", NEEDS_CONTROLLER("memory"),
     "head -c 200000000 /dev/zero | tail", "{\"limits\": {\"memory\": \"32m\"}}",
     STATUS_MEMORY_LIMIT},
    {"process limit", "a fork beyond it fails", NEEDS_CONTROLLER("pids"),
     "(for i in $(seq 16); do sleep 9 & done); true", "{\"limits\": {\"processes\": 8}}", STATUS_OK,
     "processes"},
    {"CPU time limit", "a busy job is stopped", NEEDS_CONTROLLER("cpu"), "while :; do :; done",
     "{\"limits\": {\"cpu_time\": \"50ms\"}}", STATUS_CPU_LIMIT},
    {"CPU share", "a job gets no more than its cpus", NEEDS_CONTROLLER("cpu"),
     "timeout 0.5 sh -c 'while :; do :; done'; true", "{\"limits\": {\"cpus\": 0.1}}",
     .cpu_percent_max = 40},
    {"time limit", "a job that sleeps past it is stopped", "check that the host is not overloaded",
     "sleep 20", "{\"limits\": {\"timeout\": \"500ms\"}}", STATUS_TIMEOUT},
    {"scratch limit", "a write beyond it fails", "use a kernel with CONFIG_TMPFS",
     "! head -c 4000000 /dev/zero > big", "{\"limits\": {\"scratch\": \"1m\"}}"},
    {"gVisor", "a job runs under runsc", "install runsc, for untrusted and gvisor jobs", "true",
     "{\"runtime\": \"gvisor\"}", .optional = true},
};

#define LANGUAGE(name, package, code)                                                              \
    {                                                                                              \
        name, "a program runs", "install " package " in the image", code,                          \
            "{\"language\": \"" name "\"}", .optional = true                                       \
    }

static const Trial language_trials[] = {
    LANGUAGE("python", "python3", "pass"),
    LANGUAGE("pytest", "python3-pytest", "def test(): pass"),
    LANGUAGE("bash", "bash", "true"),
    LANGUAGE("javascript", "nodejs", "0"),
    LANGUAGE("typescript", "esbuild and nodejs", "0"),
    LANGUAGE("c", "gcc", "int main(void) { return 0; }"),
    LANGUAGE("cpp", "g++", "int main() {}"),
    LANGUAGE("java", "default-jdk-headless",
             "public class Main { public static void main(String[] args) {} }"),
    LANGUAGE("go", "golang-go", "package main\nfunc main() {}"),
    LANGUAGE("rust", "rustc", "fn main() {}"),
};

static void judge(Checkup *checkup, const Trial *trial, const RunResult *run) {
    if (run->status == (trial->status ? trial->status : STATUS_OK) &&
        (!trial->limit || strings_contain(run->limits_hit, trial->limit)) &&
        (!trial->cpu_percent_max || run->cpu_ms * 100 <= run->wall_ms * trial->cpu_percent_max)) {
        checkup_report(checkup, FINDING_OK, trial->subject, "%s", trial->promise);
        return;
    }
    checkup_report(checkup, trial->optional ? FINDING_WARNING : FINDING_FAILURE, trial->subject,
                   "could not show that %s; the test job ended as %s (%s). Fix: %s", trial->promise,
                   status_name(run->status), run->message ? run->message : "no message",
                   trial->fix);
}

static int run_trials(Checkup *checkup, Client *client, const Trial *trials, size_t count,
                      Error *error) {
    for (const Trial *trial = trials; trial < trials + count; trial++) {
        AUTO(json_decref)
        json_t *fields = json_pack("{ss,ss}", "language", "sh", "code", trial->code);
        if (trial->fields)
            json_object_update_new(fields, json_loads(trial->fields, 0, NULL));
        Job *job = NULL;
        AUTO(result_free) Result *result = NULL;
        int r = job_from_json(fields, &job, error);
        if (r < 0 || (r = client_run_and_wait(client, job, &result, error)) < 0)
            return r;
        judge(checkup, trial, &result->run);
    }
    return 0;
}

void checkup_host(Checkup *checkup, bool with_languages) {
    /* These jobs are nobody's work, so their audit records go to a file in memory. */
    AUTO(close) int audit_fd = memfd_create("audit", MFD_CLOEXEC);
    AUTO(free) char *audit_file = xasprintf("/proc/self/fd/%d", audit_fd);
    Settings settings = *checkup->settings;
    settings.audit_file = audit_file;
    settings.build_cache_bytes = 0; /* An earlier build says nothing of today's compiler. */

    Error error;
    AUTO(client_close) Client *client = NULL;
    int r = client_open(&client, &settings, (ClientOptions){true, .one_at_a_time = true}, &error);
    if (r == 0) {
        checkup_report(checkup, FINDING_OK, "jail", "namespaces, mounts and cgroups can be made");
        r = run_trials(checkup, client, jail_trials, COUNT_OF(jail_trials), &error);
    }
    if (r == 0 && with_languages)
        r = run_trials(checkup, client, language_trials, COUNT_OF(language_trials), &error);
    if (r < 0)
        checkup_report(checkup, FINDING_FAILURE, "jail", "%s", error.text);
}
