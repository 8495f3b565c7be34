/* Where one run may connect. A destination is checked by name, then by each address. No I/O. */
#pragma once

#include "worker/egress/host.h"

enum { POLICY_RULES_MAX = 256, POLICY_SERVICES_MAX = 256 };

typedef struct HostRules {
    size_t count;
    HostRule items[POLICY_RULES_MAX];
} HostRules;

/* An address of Kafka or Redis, or with port 0, of the worker's own machine. */
typedef struct ServiceAddress {
    Address address;
    uint16_t port;
} ServiceAddress;

typedef struct Services {
    size_t count;
    ServiceAddress items[POLICY_SERVICES_MAX];
} Services;

typedef struct EgressPolicy {
    HostRules run;
    HostRules worker;    /* egress-hosts. */
    HostRules addresses; /* egress-addresses. */
    Services services;
    bool is_install; /* The operator wrote `run` too, so it needs no second approval. */
} EgressPolicy;

int host_rules_parse(Strings texts, HostRules *rules, Error *error);

/* Each returns 0, or -EACCES with the reason. */
int policy_check_host(const EgressPolicy *policy, const Host *host, Error *error);
int policy_check_address(const EgressPolicy *policy, const Host *host, Address address,
                         Error *error);
