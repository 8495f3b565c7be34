/* mayfly-egress: the proxy for one run. The worker starts it; journal.h has the arrangement. */
#include <linux/capability.h>
#include <seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "worker/egress/server.h"

enum { FINAL_PASSES = 256 };

static void say(const char *text) {
    send(PROXY_CONTROL_FD, text, strlen(text), MSG_NOSIGNAL);
}

static int map_journal(LinkContext *shared, Error *error) {
    struct stat status;
    if (fstat(PROXY_JOURNAL_FD, &status) < 0 || (size_t)status.st_size < sizeof(Journal)) {
        error_set(error, -EINVAL, "mayfly-egress is started by mayfly-worker, not by hand");
        return -EINVAL;
    }
    size_t size = (size_t)status.st_size;
    shared->journal = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, PROXY_JOURNAL_FD, 0);
    if (shared->journal == MAP_FAILED)
        return error_errno(error, "cannot map the journal");
    const ProxyPlan *plan = &shared->journal->plan;
    if (plan->version != JOURNAL_VERSION || journal_size(plan) != size)
        return error_set(error, -EINVAL, "mayfly-egress is of another release than the worker");
    return 0;
}

/* Reads /etc/hosts and /etc/resolv.conf now, since no file can be opened later. */
static int open_resolver(LinkContext *shared, Error *error) {
    const char *resolver = shared->journal->plan.resolver;
    shared->base = event_base_new();
    shared->dns = shared->base ? evdns_base_new(shared->base, 0) : NULL;
    if (!shared->dns)
        return error_errno(error, "cannot make the event loop");
    /* Some resolvers do not echo a name's case, and their answers would be dropped. */
    evdns_base_set_option(shared->dns, "randomize-case", "0");
    if (!resolver[0]) {
        evdns_base_resolv_conf_parse(shared->dns, DNS_OPTIONS_ALL, "/etc/resolv.conf");
        return 0;
    }
    evdns_base_load_hosts(shared->dns, "/etc/hosts");
    if (evdns_base_nameserver_ip_add(shared->dns, resolver) != 0)
        return error_set(error, -EINVAL, "cannot use the resolver %s", resolver);
    return 0;
}

static int filter_system_calls(Error *error) {
    static const char *const allowed[] = {
        "accept4",      "brk",          "clock_gettime", "close",      "connect",      "epoll_ctl",
        "epoll_pwait",  "epoll_pwait2", "epoll_wait",    "exit_group", "futex",        "getpid",
        "getrandom",    "getsockname",  "getsockopt",    "gettid",     "gettimeofday", "madvise",
        "mmap",         "mremap",       "munmap",        "read",       "readv",        "recvfrom",
        "rt_sigreturn", "sendto",       "setsockopt",    "shutdown",   "write",        "writev",
    };
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ERRNO(EPERM));
    int r = filter ? 0 : -ENOMEM;
    for (size_t i = 0; r == 0 && i < COUNT_OF(allowed); i++) {
        int call = seccomp_syscall_resolve_name(allowed[i]);
        if (call != __NR_SCMP_ERROR)
            r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, call, 0);
    }
    const struct {
        int call;
        struct scmp_arg_cmp argument;
    } conditional[] = {
        {SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET)},
        {SCMP_SYS(socket), SCMP_A0(SCMP_CMP_EQ, AF_INET6)},
        {SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_EQ, FIONREAD)},
    };
    for (size_t i = 0; r == 0 && i < COUNT_OF(conditional); i++)
        r = seccomp_rule_add(filter, SCMP_ACT_ALLOW, conditional[i].call, 1,
                             conditional[i].argument);
    if (r == 0)
        r = seccomp_load(filter); /* It sets no_new_privs too. */
    seccomp_release(filter);
    return r < 0 ? error_set(error, r, "cannot load the seccomp filter: %s", strerror(-r)) : 0;
}

static int confine(Error *error) {
    closefrom(PROXY_JOURNAL_FD);
    /* Its own session keeps a terminal's Ctrl-C away, and the worker ends it in any case. */
    setsid();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    prctl(PR_SET_NAME, "mayfly-egress");
    /* The worker has no capability, but `mayfly --local` as root keeps its access to files. */
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capset, &header, none) < 0)
        return error_errno(error, "cannot drop capabilities");
    return prctl(PR_SET_DUMPABLE, 0) < 0 ? error_errno(error, "cannot become non-dumpable") : 0;
}

static void on_stop(UNUSED int fd, UNUSED short what, void *base) {
    event_base_loopbreak(base);
}

static void drop_log_line(UNUSED int severity, UNUSED const char *line) {
}

static int serve(ProxyServer *server, Error *error) {
    LinkContext *shared = &server->shared;
    event_set_log_callback(drop_log_line);
    int r = map_journal(shared, error);
    if (r == 0)
        r = confine(error);
    if (r == 0)
        r = open_resolver(shared, error);
    if (r < 0)
        return r;
    tls_client_init(&shared->tls, shared->journal->plan.certificates);
    if (evutil_secure_rng_init() < 0 || server_listen(server) < 0 ||
        event_base_once(shared->base, PROXY_CONTROL_FD, EV_READ, on_stop, shared->base, NULL) < 0)
        return error_errno(error, "cannot listen");
    r = filter_system_calls(error);
    if (r < 0)
        return r;
    say(PROXY_READY);
    if (event_base_dispatch(shared->base) < 0)
        return error_errno(error, "the event loop failed");
    /* A job may send a request and exit at once. That attempt belongs in the journal too. */
    for (int pass = 0; pass < FINAL_PASSES; pass++)
        event_base_loop(shared->base, EVLOOP_NONBLOCK | EVLOOP_ONCE);
    return 0;
}

int main(void) {
    ProxyServer server = {0};
    Error error;
    if (serve(&server, &error) < 0) {
        fprintf(stderr, "%s\n", error.text);
        _exit(EXIT_FAILURE);
    }
    say(PROXY_DONE);
    _exit(EXIT_SUCCESS); /* The filter would refuse what exit handlers do. */
}
