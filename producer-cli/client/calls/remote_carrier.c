/* A request to the gateway for each message. A thread reads its answer a line at a time. */
#include <stdatomic.h>

#include "common/base/pool.h"
#include "producer-cli/client/calls/carrier.h"
#include "producer-cli/client/remote/call.h"

enum { REQUESTS_MAX = 64 };

typedef struct RemoteCarrier {
    Carrier *carrier;
    Pool *pool;
} RemoteCarrier;

typedef struct RemoteLine {
    RemoteCarrier *owner;
    Arena arena;
    const char *path, *key;
    json_t *call;
    bool is_away; /* The members below are then the pool's. */
    atomic_bool is_released;
    FILE *answer;
    json_t *heard;
} RemoteLine;

static bool is_dropped(void *context) {
    const RemoteLine *line = context;
    return line->is_released || pool_is_closing(line->owner->pool);
}

static void read_message(void *context) {
    RemoteLine *line = context;
    RemoteCall call = {"POST", line->path, line->call, .is_dropped = is_dropped, .context = line};
    Error error = {"the gateway cut its answer short"};
    int r =
        line->answer ? 0 : remote_open(line->owner->carrier->settings, call, &line->answer, &error);
    AUTO(free) char *text = NULL;
    ssize_t size = r < 0 ? -1 : getline(&text, &(size_t){0}, line->answer);
    if (size > 0 && (line->heard = json_loadb(text, (size_t)size, JSON_ALLOW_NUL, NULL)))
        return;
    line->heard =
        r < 0 && r != -EAGAIN
            ? json_pack("{so}", "reply",
                        call_reply_new(STATUS_REJECTED, "invalid_call", "%s.", error.text))
            : json_pack("{ss}", "trouble", error.text);
}

static void release(UNUSED void *own, void *context) {
    RemoteLine *line = context;
    line->is_released = true;
    if (line->is_away)
        return;
    if (line->answer)
        fclose(line->answer);
    json_decref(line->call);
    arena_clear(&line->arena);
    free(line);
}

static void on_read(void *context) {
    RemoteLine *line = context;
    const Carrier *carrier = line->owner->carrier;
    json_auto_t *message = TAKE(line->heard);
    bool is_last = json_object_get(message, "reply") || json_object_get(message, "trouble");
    json_object_set_new(message, "key", json_string(line->key));
    if (!line->is_released)
        carrier->hear(carrier->context, message);
    if (!line->is_released && !is_last) {
        pool_submit(line->owner->pool, read_message, on_read, line);
        return;
    }
    line->is_away = false;
    if (line->answer)
        fclose(TAKE(line->answer));
    if (line->is_released)
        release(NULL, line);
}

static const char *escaped(RemoteLine *line, const json_t *message, const char *name) {
    return remote_escape(&line->arena, json_string_value(json_object_get(message, name)) ?: "");
}

/* While a request is open, the gateway does the repeating. */
static void send_message(void *own, json_t *message, void **place) {
    RemoteLine *line = *place;
    if (!line) {
        line = *place = xcalloc(1, sizeof *line);
        line->owner = own;
        line->call = json_deep_copy(json_object_get(message, "call"));
        line->key = arena_text(&line->arena, json_string_value(json_object_get(message, "key")));
        line->path = arena_printf(&line->arena, "/v1/episodes/%s/calls?lines=true&key=%s%s%s",
                                  escaped(line, message, "to"), escaped(line, message, "key"),
                                  json_object_get(message, "batch") ? "&batch=" : "",
                                  escaped(line, message, "batch"));
    }
    if (!line->is_away)
        pool_submit(line->owner->pool, read_message, on_read, line);
    line->is_away = true;
}

static void close_carrier(void *own) {
    pool_free(((RemoteCarrier *)own)->pool);
    free(own);
}

void remote_carrier_open(Carrier *carrier) {
    RemoteCarrier *self = carrier->own = xcalloc(1, sizeof *self);
    *self = (RemoteCarrier){carrier, pool_new(carrier->loop, (PoolOptions){"call", REQUESTS_MAX})};
    carrier->send = send_message;
    carrier->release = release;
    carrier->close = close_carrier;
}
