/*
 * A run's only way out: a proxy on the jail's own loopback. A client can speak HTTP or CONNECT to
 * it, or look up an allowed name and connect as if there were no proxy.
 *
 * Each run gets a mayfly-egress process of its own, which has no privilege, an empty environment
 * and no access to files. After egress_new, these functions may be called from any thread.
 */
#pragma once

#include "common/base/error.h"
#include "common/model/result.h"
#include "common/settings/settings.h"
#include "worker/egress/login.h"
#include "worker/jail/protocol/network.h"

typedef struct Egress Egress;
typedef struct Proxy Proxy;

/* Checks the egress-* settings alone. */
int egress_check_settings(const Settings *settings, Error *error);

/*
 * Opens mayfly-egress, beside the running program, so call it before dropping privilege. Uses no
 * network. `settings` must outlive it.
 */
int egress_new(Egress **egress, const Settings *settings, Error *error);
void egress_free(Egress *egress);
DEFINE_AUTO(Egress, egress_free)

/*
 * Keeps runs away from one more of the worker's services, such as a broker found in the cluster's
 * metadata. Those in the settings are protected already. Does not block; repeats are free.
 */
void egress_protect(Egress *egress, const char *host, int port);

/* For a job's allow_hosts: -EINVAL if one is malformed, -EACCES if the worker never allows it. */
int egress_check_hosts(const Egress *egress, Strings hosts, Error *error);

/* Whether one of `patterns` allows all that `host` does. False if `host` is malformed. */
bool egress_hosts_cover(Strings patterns, const char *host);

/* Adds http_proxy and its relatives, for a proxy on this port of 127.0.0.1. The jail's own loopback
 * is exempt, except by the names that are in `hosts`. */
void egress_add_environment(Arena *arena, Pairs *env, int port, Strings hosts);

typedef enum ProxyPurpose {
    PROXY_FOR_JOB,     /* Both `hosts` and the worker's policy must allow a destination. */
    PROXY_FOR_INSTALL, /* `hosts` come from the operator, may be private, and are the policy. */
} ProxyPurpose;

/* Which addresses a jail has to lead to the proxy, so that each of `hosts` can be dialled. */
JailNetwork egress_describe_network(Strings hosts);

/*
 * Serves a jail's listener, and its socket for DNS unless that is -1. Returns when the proxy is
 * confined and ready. The caller still closes its own copies. A failure is a platform fault.
 * `login` is NULL, except for an install from an index that needs one.
 */
int proxy_start(Proxy **proxy, Egress *egress, int listener, int resolver, Strings hosts,
                ProxyPurpose purpose, const IndexLogin *login, Error *error);

/*
 * Call once, when the run's processes are dead. Stops the proxy and adds every attempt to
 * `connections`, in order. Fails if the proxy broke, which is a platform fault; even then it adds
 * what was recorded.
 */
int proxy_finish(Proxy *proxy, Arena *arena, Connections *connections, Error *error);

/* Stops the proxy if it still runs. */
void proxy_free(Proxy *proxy);
DEFINE_AUTO(Proxy, proxy_free)
