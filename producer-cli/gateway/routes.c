#include "producer-cli/gateway/routes.h"

#include <string.h>
#include <strings.h>

#include "common/base/log.h"
#include "common/base/text.h"
#include "producer-cli/client/batch/spool.h"
#include "producer-cli/gateway/http/listener.h"

/* A row for each interface. ROW(x) is x_routes, from the file api/x.c. */
#define EACH_INTERFACE(ROW)                                                                        \
    ROW(jobs)                                                                                      \
    ROW(episodes)                                                                                  \
    ROW(streams)                                                                                   \
    ROW(batches)                                                                                   \
    ROW(audit)                                                                                     \
    ROW(replay)                                                                                    \
    ROW(catalog)                                                                                   \
    ROW(console)                                                                                   \
    ROW(blobs)                                                                                     \
    ROW(sandbox_fusion)                                                                            \
    ROW(judge0)                                                                                    \
    ROW(mcp)                                                                                       \
    ROW(operations)                                                                                \
    ROW(openapi)

#define DECLARE(name) extern const Route name##_routes[];
#define ADDRESS(name) name##_routes,

EACH_INTERFACE(DECLARE)

static const Route *const interfaces[] = {EACH_INTERFACE(ADDRESS) NULL};

#define BLOB_MAX_BYTES (8 * GIB)

static bool path_matches(const char *pattern, Strings path, Arena *arena, Strings *captures) {
    *captures = (Strings){0};
    FOR_EACH (segment, path) {
        if (*pattern++ != '/')
            return false;
        Bytes part = {pattern, strcspn(pattern, "/")};
        if (*pattern == '{')
            *LIST_ADD(arena, captures) = *segment;
        else if (!bytes_equal(part, bytes_of(*segment)))
            return false;
        pattern += part.size;
    }
    return !*pattern || text_equal(pattern, "/");
}

/* Leaves in `allowed` the methods that the path has besides. */
static void find_route(Exchange *exchange, Strings path, Buffer *allowed) {
    const char *method = exchange->http->method;
    for (const Route *const *routes = interfaces; *routes; routes++) {
        for (const Route *route = *routes; route->path; route++) {
            if (!path_matches(route->path, path, exchange->arena, &exchange->captures))
                continue;
            if (text_equal(route->method, text_equal(method, "HEAD") ? "GET" : method)) {
                exchange->route = route;
                return;
            }
            buffer_printf(allowed, "%s%s", allowed->size ? ", " : "", route->method);
        }
    }
}

/* Takes the prefix /t/TOKEN off the path, if it is there. */
static const char *take_token(const HttpRequest *request, Strings *path) {
    if (path->count >= 2 && text_equal(path->items[0], "t")) {
        *path = (Strings){path->items + 2, path->count - 2};
        return path->items[-1];
    }
    const char *header = pairs_find(request->headers, "authorization");
    if (header && strncasecmp(header, "Bearer ", strlen("Bearer ")) == 0)
        return header + strlen("Bearer") + strspn(header + strlen("Bearer"), " ");
    return pairs_find(request->headers, "x-auth-token")
               ?: pairs_find(request->query, "X-Auth-Token");
}

/* Without tokens, any page that the user has open could otherwise run code here. */
static const char *sign_of_forgery(const HttpRequest *request) {
    const char *host = pairs_find(request->headers, "host");
    const char *origin = pairs_find(request->headers, "origin");
    const char *site = pairs_find(request->headers, "sec-fetch-site");
    if (host && !listener_is_own_name(host))
        return "Host";
    if (origin && !(strstr(origin, "://") && text_equal(strstr(origin, "://") + 3, host)))
        return "Origin";
    bool is_link = text_equal(pairs_find(request->headers, "sec-fetch-dest"), "document") &&
                   request->path.count == 0;
    return site && !is_link && !text_equal(site, "none") && !text_equal(site, "same-origin")
               ? "Sec-Fetch-Site"
               : NULL;
}

static const char *unknown_parameter(const Route *route, Pairs query, Arena *arena) {
    if (!route->summary)
        return NULL;
    FOR_EACH (pair, query)
        if (strchr(pair->name, ' ') ||
            !strstr(arena_printf(arena, " %s X-Auth-Token ", route->query ? route->query : ""),
                    arena_printf(arena, " %s ", pair->name)))
            return pair->name;
    return NULL;
}

static void prepare_body(const Exchange *exchange) {
    HttpRequest *request = exchange->http;
    const Route *route = exchange->route;
    Error error;
    const char *unknown = unknown_parameter(route, request->query, exchange->arena);
    /* Some routes need no token, and no body of theirs may take up the room that all share. */
    request->body_max_bytes =
        (size_t)(route->takes_a_file                 ? BLOB_MAX_BYTES
                 : text_equal(route->method, "POST") ? exchange->backend->settings->max_body_bytes
                                                     : KIB);
    request->busy_status = route->busy_status ?: request->busy_status;
    if (unknown)
        http_refuse(request, 400, "'%.60s' is not a parameter of this route, which takes: %s",
                    unknown, route->query ? route->query : "none");
    else if (route->takes_a_file && (request->body_fd = temporary_file(&error)) < 0)
        http_refuse(request, 503, "%s", error.text);
}

static void on_head(void *context, HttpRequest *request) {
    Gateway *gateway = context;
    const Tenants *tenants = &gateway->backend.tenants;
    Exchange *exchange = request->context = arena_alloc(&request->arena, 1, sizeof *exchange);
    Strings path = request->path;
    *exchange = (Exchange){request, &request->arena, gateway, &gateway->backend,
                           tenants_find(tenants, take_token(request, &path))};
    AUTO(buffer_clear) Buffer allowed = {0};
    find_route(exchange, path, &allowed);
    const char *forged = tenants->all.count ? NULL : sign_of_forgery(request);
    if (forged) {
        http_refuse(request, 403,
                    "the %s header is not this machine's; a gateway without tenants serves no "
                    "other site and no other name",
                    forged);
    } else if (!exchange->route && allowed.size) {
        http_add_header(request, "Allow", arena_text(&request->arena, allowed.data));
        http_refuse(request, 405, "this route takes %s", allowed.data);
    } else if (!exchange->route) {
        http_refuse(request, 404, "there is no such route; see /openapi.json");
    } else if (tenants->all.count && !exchange->tenant && !exchange->route->is_open) {
        http_add_header(request, "WWW-Authenticate", "Bearer");
        http_refuse(request, 401,
                    "the token is missing or wrong; send Authorization: Bearer TOKEN");
    } else {
        prepare_body(exchange);
    }
}

static void on_body(UNUSED void *context, HttpRequest *request) {
    Exchange *exchange = request->context;
    exchange->route->serve(exchange);
}

/* Only the route's pattern is recorded, since the URL may hold a token. */
static void on_done(void *context, const HttpRequest *request) {
    Gateway *gateway = context;
    const Exchange *exchange = request->context;
    const Route *route = exchange ? exchange->route : NULL;
    int status = request->status ? request->status : STATUS_CALLER_GONE;
    AUTO(free)
    char *labels = xasprintf("method=\"%s\",route=\"%s\",code=\"%d\"", route ? route->method : "",
                             route ? route->path : "", status);
    json_int_t count = json_integer_value(json_object_get(gateway->answered, labels));
    json_object_set_new(gateway->answered, labels, json_integer(count + 1));
    if (route)
        log_write(LEVEL_DEBUG,
                  LOG_FIELDS("tenant", exchange->tenant ? exchange->tenant->name : NULL),
                  "%s %s: %d", route->method, route->path, status);
}

HttpPorts routes_attach(Gateway *gateway) {
    gateway->interfaces = interfaces;
    gateway->answered = json_object();
    return (HttpPorts){gateway, on_head, on_body, on_done};
}
