#include "worker/egress/egress.h"

#include <fcntl.h>
#include <openssl/x509.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "worker/egress/http.h"
#include "worker/egress/journal.h"
#include "worker/egress/services.h"

#define PROGRAM_NAME "mayfly-egress"

enum {
    ANSWER_TIMEOUT_S = 20,
    DNS_PORT = 53,
    INSTALL_CONNECTIONS_MAX = 20000,
    INSTALL_GIB_MAX = 16,
};

struct Egress {
    int program;
    ProxyPlan plan; /* The part that all runs share. */
    ServiceList services;
};

struct Proxy {
    pid_t pid;
    int control;
    int journal;
    uint64_t attempts_max;
};

static int parse_addresses(Strings texts, HostRules *rules, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    Strings bracketed = {0};
    FOR_EACH (text, texts) {
        int size = (int)strcspn(*text, "/");
        bool is_bare_ipv6 = **text != '[' && strchr(*text, ':') != strrchr(*text, ':');
        *LIST_ADD(&arena, &bracketed) =
            is_bare_ipv6 ? arena_printf(&arena, "[%.*s]%s", size, *text, *text + size) : *text;
    }
    int r = host_rules_parse(bracketed, rules, error);
    for (size_t i = 0; r == 0 && i < rules->count; i++) {
        if (rules->items[i].kind != RULE_RANGE)
            return error_set(error, -EINVAL, "%s is not an address or a range such as 10.1.0.0/16",
                             texts.items[i]);
        if (rules->items[i].port == RULE_PORTS_WEB)
            rules->items[i].port = RULE_PORTS_ALL;
    }
    return r;
}

static int plan_from_settings(ProxyPlan *plan, const Settings *settings, Error *error) {
    plan->version = JOURNAL_VERSION;
    plan->max_connections = (uint64_t)settings->egress_max_connections;
    plan->max_bytes = (uint64_t)settings->egress_max_bytes;
    snprintf(plan->certificates, sizeof plan->certificates, "%s",
             getenv(X509_get_default_cert_file_env()) ?: X509_get_default_cert_file());
    int r = host_rules_parse(settings->egress_hosts, &plan->policy.worker, error);
    if (r < 0)
        return error_wrap(error, r, "egress-hosts");
    r = parse_addresses(settings->egress_addresses, &plan->policy.addresses, error);
    if (r < 0)
        return error_wrap(error, r, "egress-addresses");
    if (!settings->egress_resolver)
        return 0;
    Host resolver;
    if (!host_parse(bytes_of(settings->egress_resolver), DNS_PORT, &resolver) ||
        !resolver.is_address)
        return error_set(error, -EINVAL, "egress-resolver: %s is not like 192.0.2.1 or [::1]:53",
                         settings->egress_resolver);
    host_format(&resolver, 0, plan->resolver);
    return 0;
}

int egress_check_settings(const Settings *settings, Error *error) {
    AUTO(free) ProxyPlan *plan = xcalloc(1, sizeof *plan);
    return plan_from_settings(plan, settings, error);
}

static int open_program(Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    const char *path = helper_path(&arena, PROGRAM_NAME);
    int fd = open(path, O_PATH | O_CLOEXEC);
    return fd < 0 ? error_errno(error, "the installation is incomplete: %s", path) : fd;
}

int egress_new(Egress **egress, const Settings *settings, Error *error) {
    AUTO(free) Egress *made = xcalloc(1, sizeof *made);
    int r = plan_from_settings(&made->plan, settings, error);
    if (r < 0)
        return r;
    made->program = open_program(error);
    if (made->program < 0)
        return made->program;
    service_list_init(&made->services, settings);
    *egress = TAKE(made);
    return 0;
}

void egress_free(Egress *egress) {
    if (egress)
        fd_close(&egress->program);
    free(egress);
}

void egress_protect(Egress *egress, const char *host, int port) {
    service_list_add(&egress->services, host, port);
}

int egress_check_hosts(const Egress *egress, Strings hosts, Error *error) {
    if (hosts.count == 0)
        return 0;
    AUTO(free) HostRules *asked = xcalloc(1, sizeof *asked);
    if (host_rules_parse(hosts, asked, error) < 0)
        return error_wrap(error, -EINVAL, "allow_hosts");
    const HostRules *allowed = &egress->plan.policy.worker;
    for (size_t i = 0; i < asked->count; i++) {
        bool is_possible = false;
        for (size_t k = 0; k < allowed->count; k++)
            is_possible |= host_rule_overlaps(&asked->items[i], &allowed->items[k]);
        if (!is_possible)
            return error_set(error, -EACCES,
                             "this worker does not allow %s; its operator can add that to the "
                             "egress-hosts setting",
                             hosts.items[i]);
    }
    return 0;
}

bool egress_hosts_cover(Strings patterns, const char *host) {
    HostRule inner;
    HostRule outer;
    if (host_rule_parse(host, &inner, NULL) < 0)
        return false;
    FOR_EACH (pattern, patterns)
        if (host_rule_parse(*pattern, &outer, NULL) == 0 && host_rule_covers(&outer, &inner))
            return true;
    return false;
}

static bool hosts_mention(Strings hosts, const char *name) {
    HostRule named;
    HostRule rule;
    if (host_rule_parse(name, &named, NULL) < 0)
        return false;
    named.port = RULE_PORTS_ALL;
    FOR_EACH (host, hosts)
        if (host_rule_parse(*host, &rule, NULL) == 0 && host_rule_covers(&named, &rule))
            return true;
    return false;
}

void egress_add_environment(Arena *arena, Pairs *env, int port, Strings hosts) {
    static const char *const names[] = {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"};
    const char *url = arena_printf(arena, "http://127.0.0.1:%d", port);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        *LIST_ADD(arena, env) = (Pair){names[i], url};
    *LIST_ADD(arena, env) = (Pair){"NODE_USE_ENV_PROXY", "1"};

    static const char *const own[] = {"localhost", "127.0.0.1"};
    const char *exempt = "";
    for (size_t i = 0; i < COUNT_OF(own); i++)
        if (!hosts_mention(hosts, own[i]))
            exempt = arena_printf(arena, "%s%s%s", exempt, *exempt ? "," : "", own[i]);
    *LIST_ADD(arena, env) = (Pair){"no_proxy", exempt};
    *LIST_ADD(arena, env) = (Pair){"NO_PROXY", exempt};
}

static void add_loopback_port(JailNetwork *network, int port) {
    for (size_t i = 0; port > 0 && i < JAIL_LOOPBACK_PORTS_MAX; i++)
        if (network->loopback_ports[i] == 0 || network->loopback_ports[i] == port) {
            network->loopback_ports[i] = (uint16_t)port;
            return;
        }
}

/* A rule for all of the loopback's ports takes none, or the job could not reach its own servers. */
JailNetwork egress_describe_network(Strings hosts) {
    JailNetwork network = {0};
    FOR_EACH (host, hosts) {
        HostRule rule;
        if (host_rule_parse(*host, &rule, NULL) < 0)
            continue;
        if (!host_rule_is_loopback(&rule)) {
            network.routes_addresses |= rule.kind == RULE_RANGE || rule.kind == RULE_ANY_HOST;
        } else if (rule.port == RULE_PORTS_WEB) {
            add_loopback_port(&network, HTTP_PORT);
            add_loopback_port(&network, HTTPS_PORT);
        } else {
            add_loopback_port(&network, rule.port);
        }
    }
    return network;
}

/* Returns the file, sealed at its size so that the proxy cannot use it to hoard memory. */
static int make_journal(const ProxyPlan *plan, Error *error) {
    AUTO(close) int fd = memfd_create(PROGRAM_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, (off_t)journal_size(plan)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL) < 0 ||
        fd_write_all(fd, (Bytes){(const char *)plan, sizeof *plan}) < 0)
        return error_errno(error, "cannot make the proxy's journal");
    return fd_take(&fd);
}

/* Returns an errno, as posix_spawn does. sources[N] becomes the proxy's descriptor N. */
static int spawn_program(pid_t *pid, const int sources[PROXY_PROGRAM_FD + 1]) {
    enum { COUNT = PROXY_PROGRAM_FD + 1 };
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    /* Copies from above the targets, so that no dup2 overwrites a later one's source. */
    int copies[COUNT];
    int r = 0;
    for (int i = 0; i < COUNT; i++) {
        copies[i] = fcntl(sources[i], F_DUPFD_CLOEXEC, COUNT);
        if (r == 0)
            r = copies[i] < 0 ? errno : posix_spawn_file_actions_adddup2(&actions, copies[i], i);
    }
    if (r == 0)
        r = posix_spawn_file_actions_addclosefrom_np(&actions, COUNT);
    AUTO(free) char *path = xasprintf("/proc/self/fd/%d", PROXY_PROGRAM_FD);
    if (r == 0)
        r = posix_spawn(pid, path, &actions, NULL, (char *[]){PROGRAM_NAME, NULL},
                        (char *[]){NULL});
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < COUNT; i++)
        fd_close(&copies[i]);
    return r;
}

static int proxy_spawn(Proxy *proxy, int program, int listener, int resolver, Error *error) {
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_errno(error, "cannot make a socket for the proxy");
    proxy->control = pair[0];
    AUTO(close) int theirs = pair[1];
    struct timeval timeout = {.tv_sec = ANSWER_TIMEOUT_S};
    if (setsockopt(proxy->control, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout) < 0)
        return error_errno(error, "cannot set a timeout for the proxy");
    errno = spawn_program(&proxy->pid,
                          (int[]){theirs, theirs, theirs, listener,
                                  resolver < 0 ? listener : resolver, proxy->journal, program});
    return errno ? error_errno(error, "cannot start " PROGRAM_NAME) : 0;
}

static int proxy_expect(const Proxy *proxy, const char *expected, Error *error) {
    char text[256] = "";
    if (TEMP_FAILURE_RETRY(recv(proxy->control, text, sizeof text - 1, 0)) < 0)
        return error_errno(error, "the proxy did not answer");
    if (text_equal(text, expected))
        return 0;
    text[strcspn(text, "\n")] = '\0';
    return error_set(error, -EIO, "the proxy failed: %s", text[0] ? text : "it was killed");
}

int proxy_start(Proxy **proxy, Egress *egress, int listener, int resolver, Strings hosts,
                ProxyPurpose purpose, const IndexLogin *login, Error *error) {
    AUTO(free) ProxyPlan *plan = xcalloc(1, sizeof *plan);
    *plan = egress->plan;
    plan->serves_names = resolver >= 0;
    if (login)
        plan->login = *login;
    if (purpose == PROXY_FOR_INSTALL) {
        plan->policy.is_install = true;
        plan->max_connections = INSTALL_CONNECTIONS_MAX;
        plan->max_bytes = INSTALL_GIB_MAX * GIB;
    }
    int r = host_rules_parse(hosts, &plan->policy.run, error);
    if (r < 0)
        return r;
    service_list_resolve(&egress->services, &plan->policy.services);

    AUTO(proxy_free) Proxy *made = xcalloc(1, sizeof *made);
    *made = (Proxy){.control = -1, .attempts_max = plan->max_connections + 1};
    r = made->journal = make_journal(plan, error);
    if (r >= 0)
        r = proxy_spawn(made, egress->program, listener, resolver, error);
    if (r >= 0)
        r = proxy_expect(made, PROXY_READY, error);
    if (r < 0)
        return r;
    *proxy = TAKE(made);
    return 0;
}

static void proxy_kill(Proxy *proxy) {
    if (proxy->pid <= 0)
        return;
    kill(proxy->pid, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(proxy->pid, NULL, 0));
    proxy->pid = 0;
}

/* The proxy has parsed hostile input, so nothing that it wrote is taken on trust. */
static const char *printable_copy(Arena *arena, char *text, size_t size) {
    text[size - 1] = '\0';
    for (char *c = text; *c; c++)
        if (*c < ' ' || *c > '~')
            *c = '?';
    return arena_text(arena, text);
}

static int proxy_read_journal(const Proxy *proxy, Arena *arena, Connections *connections) {
    uint64_t count;
    if (pread(proxy->journal, &count, sizeof count, offsetof(Journal, count)) != sizeof count ||
        count > proxy->attempts_max)
        return -EIO;
    for (uint64_t i = 0; i < count; i++) {
        JournalEntry attempt;
        off_t offset = (off_t)(offsetof(Journal, attempts) + i * sizeof attempt);
        if (pread(proxy->journal, &attempt, sizeof attempt, offset) != sizeof attempt)
            return -EIO;
        *LIST_ADD(arena, connections) = (Connection){
            .host = printable_copy(arena, attempt.host, sizeof attempt.host),
            .port = attempt.port,
            .allowed = attempt.allowed != 0,
            .bytes_sent = (int64_t)attempt.sent_bytes,
            .bytes_received = (int64_t)attempt.received_bytes,
            .reason = attempt.reason[0]
                          ? printable_copy(arena, attempt.reason, sizeof attempt.reason)
                          : NULL,
        };
    }
    return 0;
}

int proxy_finish(Proxy *proxy, Arena *arena, Connections *connections, Error *error) {
    shutdown(proxy->control, SHUT_WR);
    int r = proxy_expect(proxy, PROXY_DONE, error);
    proxy_kill(proxy);
    if (proxy_read_journal(proxy, arena, connections) < 0)
        return error_set(error, -EIO, "the proxy's journal is damaged");
    return r;
}

void proxy_free(Proxy *proxy) {
    if (!proxy)
        return;
    proxy_kill(proxy);
    fd_close(&proxy->control);
    fd_close(&proxy->journal);
    free(proxy);
}
