/* The state of the gateway and of its fleet. */
#include <sys/param.h>

#include "producer-cli/client/report/fleet_state.h"
#include "producer-cli/gateway/api/exchange.h"

static void say_alive(Exchange *exchange) {
    http_answer(exchange->http, 200, "text/plain", bytes_of("ok\n"));
}

/* Anyone may ask, so the cause, which names the brokers, is only logged. */
static void say_ready(Exchange *exchange) {
    const char *text = exchange->gateway->is_draining       ? "not ready: draining\n"
                       : exchange->backend->unready.text[0] ? "not ready: Kafka does not answer\n"
                                                            : NULL;
    http_answer(exchange->http, text ? 503 : 200, "text/plain", bytes_of(text ? text : "ok\n"));
}

static void describe_metric(Buffer *out, const char *name, const char *type, const char *help) {
    buffer_printf(out, "# HELP mayfly_gateway_%s %s\n# TYPE mayfly_gateway_%s %s\n", name, help,
                  name, type);
}

static void print_gauge(Buffer *out, const char *name, const char *help, size_t value) {
    describe_metric(out, name, "gauge", help);
    buffer_printf(out, "mayfly_gateway_%s %zu\n", name, value);
}

static void print_metrics(Exchange *exchange) {
    const Gateway *gateway = exchange->gateway;
    AUTO(buffer_clear) Buffer out = {0};
    print_gauge(&out, "connections", "Open connections.", http_server_connections(gateway->server));
    print_gauge(&out, "open_requests", "Requests that are not yet answered, this one included.",
                http_server_requests(gateway->server));
    print_gauge(&out, "open_jobs", "Jobs whose results it waits for.", desk_count(gateway->desk));
    describe_metric(&out, "requests_total", "counter", "Requests. The code 499 is a hang-up.");
    const char *labels;
    const json_t *count;
    json_object_foreach (gateway->answered, labels, count)
        buffer_printf(&out, "mayfly_gateway_requests_total{%s} %lld\n", labels,
                      json_integer_value(count));
    describe_metric(&out, "results_total", "counter", "Results of the jobs that it waited for.");
    for (Status status = 0; status < STATUS_SKIPPED; status++)
        buffer_printf(&out, "mayfly_gateway_results_total{status=\"%s\"} %llu\n",
                      status_name(status), (unsigned long long)gateway->backend.results[status]);
    http_answer(exchange->http, 200, "text/plain; version=0.0.4; charset=utf-8",
                buffer_bytes(&out));
}

/* Leaves a tenant the names of its own jobs, and nothing of what else a worker has. */
static void hide_others(const Tenant *tenant, json_t *worker) {
    static const char *shown[] = {"name",     "version",    "slots",  "busy",
                                  "draining", "started_ms", "running"};
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe(worker, next, key, value) {
        if (tenant && !strings_contain((Strings){shown, COUNT_OF(shown)}, key))
            json_object_del(worker, key);
    }
    json_t *running = json_object_get(worker, "running");
    for (size_t i = json_array_size(running); tenant && i-- > 0;) {
        json_t *job = json_array_get(running, i);
        const char *own =
            tenant_own_batch(tenant, json_string_value(json_object_get(job, "batch")));
        if (own)
            json_object_set_new(job, "batch", json_string(own));
        else
            json_array_remove(running, i);
    }
}

static int read_fleet(Exchange *exchange, Error *error) {
    History history;
    int r = archive_borrow(exchange->backend->archive, NULL, &history, error);
    if (r == 0)
        r = fleet_state_read(history.cluster, &exchange->answer, error);
    archive_give_back(exchange->backend->archive, &history);
    const json_t *workers = json_object_get(exchange->answer, "workers");
    for (size_t i = 0; i < json_array_size(workers); i++)
        hide_others(exchange->tenant, json_array_get(workers, i));
    return r < 0 ? -EIO : 0;
}

/* The local worker does not say which jobs it has started, but it starts one in each free slot. */
static void show_fleet(Exchange *exchange) {
    const Backend *backend = exchange->backend;
    if (!backend->local) {
        exchange_work(exchange, backend->errands, read_fleet, NULL);
        return;
    }
    int slots = (int)client_slots(backend->client);
    int open = (int)desk_count(exchange->gateway->desk);
    json_auto_t *workers = json_pack("[{ss ss si si sI s[]}]", "name", "local", "version",
                                     MAYFLY_VERSION, "slots", slots, "busy", MIN(open, slots),
                                     "started_ms", (json_int_t)backend->started_ms, "running");
    exchange_answer(exchange, 200, fleet_state_of(workers, (Backlog){.batch = open}));
}

const Route operations_routes[] = {
    {"GET", "/healthz", say_alive, .is_open = true},
    {"GET", "/readyz", say_ready, .is_open = true},
    {"GET", "/metrics", print_metrics, .is_open = true},
    {"GET", "/v1/fleet", show_fleet, "The workers and the backlog", NULL, NULL, "Fleet"},
    {0},
};
