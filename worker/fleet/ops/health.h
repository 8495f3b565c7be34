/* Which services answer. A lost one is logged once, and again when it is back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum Upstream { SERVICE_KAFKA, SERVICE_REDIS, SERVICE_SCHEMAS } Upstream;

enum { SERVICE_COUNT = SERVICE_SCHEMAS + 1 };

/* Zeroed, every service is up. */
typedef struct Health {
    bool lost[SERVICE_COUNT];
    int64_t lost_ms[SERVICE_COUNT];
    int64_t failed_ms[SERVICE_COUNT];
} Health;

const char *service_name(Upstream service);
void health_failed(Health *health, Upstream service, const char *cause);
void health_answered(Health *health, Upstream service);
