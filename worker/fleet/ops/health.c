#include "worker/fleet/ops/health.h"

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/units.h"

static const struct {
    const char *name;
    const char *title;
    const char *effect;
    int64_t quiet_ms; /* A full Redis refuses some commands and answers others: that is not back. */
} services[SERVICE_COUNT] = {
    [SERVICE_KAFKA] = {"kafka", "Kafka", "results wait", 0},
    [SERVICE_REDIS] = {"redis", "Redis", "new jobs wait", 500},
    [SERVICE_SCHEMAS] = {"schemas"}, /* The lookups log for themselves. */
};

const char *service_name(Upstream service) {
    return services[service].name;
}

void health_failed(Health *health, Upstream service, const char *cause) {
    health->failed_ms[service] = clock_steady_ms();
    if (health->lost[service])
        return;
    health->lost[service] = true;
    health->lost_ms[service] = health->failed_ms[service];
    log_write(LEVEL_WARNING, LOG_FIELDS("service", service_name(service)), "%s is away, so %s: %s",
              services[service].title, services[service].effect, cause);
}

void health_answered(Health *health, Upstream service) {
    if (!health->lost[service] ||
        clock_steady_ms() - health->failed_ms[service] < services[service].quiet_ms)
        return;
    health->lost[service] = false;
    log_write(LEVEL_WARNING, LOG_FIELDS("service", service_name(service)), "%s is back after %s",
              services[service].title,
              duration_text(clock_steady_ms() - health->lost_ms[service]).text);
}
