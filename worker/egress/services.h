/* The worker's own services and addresses, which a run must not reach. Safe from any thread. */
#pragma once

#include <pthread.h>

#include "common/settings/settings.h"
#include "worker/egress/policy.h"

typedef struct ServiceList {
    pthread_mutex_t names_lock;
    Host names[POLICY_SERVICES_MAX];
    size_t name_count;

    /* Held during look-ups, which is why adding a name has a lock of its own. */
    pthread_mutex_t addresses_lock;
    Services addresses;
    size_t resolved_count;
    int64_t resolved_at_ms;
} ServiceList;

/* For a zeroed list. Adds Kafka and Redis as the settings name them. */
void service_list_init(ServiceList *list, const Settings *settings);
void service_list_add(ServiceList *list, const char *host, int port);
/* May block on DNS. A service that does not resolve keeps the addresses that it last had. */
void service_list_resolve(ServiceList *list, Services *services);
