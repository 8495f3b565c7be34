/*
 * MCP's Streamable HTTP, with each answer as plain JSON. A conversation's calls are the jobs 1, 2,
 * ... of a batch that is named after its session, so any gateway can take it up from their results.
 */
#include <string.h>

#include "common/base/text.h"
#include "producer-cli/gateway/api/exchange.h"
#include "producer-cli/mcp/server.h"

#define SESSION_HEADER "mcp-session-id"

enum { RANDOM_DIGITS = 24, SEAL_DIGITS = 16, SESSIONS_MAX = 4096 };

typedef struct McpSession {
    Gateway *gateway;
    const Tenant *tenant;
    char id[RANDOM_DIGITS + SEAL_DIGITS + 1];
    Tool *tool;
    McpServer *server;
    bool is_stranger;   /* It began elsewhere, and has not been looked for yet. */
    size_t open;        /* Requests. */
    ClientReply *reply; /* For the job that runs. */
    void *reply_context;
    TAILQ_ENTRY(McpSession) link;
} McpSession;

typedef struct McpPost {
    McpSession *session;
    const char *batch; /* As stored. */
    bool scans;
    unsigned long calls; /* With `files`, how far the conversation is known to have come. */
    Audit *files;
    const char *failure;
} McpPost;

/* The one that was used last comes first. Dropping one that is idle loses nothing. */
static TAILQ_HEAD(McpSessions, McpSession) sessions = TAILQ_HEAD_INITIALIZER(sessions);
static size_t session_count;

static void on_done(void *context, Result *result, UNUSED int status, const char *cause) {
    McpSession *session = context;
    session->reply(session->reply_context, result ? result_copy(result) : NULL, cause);
}

/* A model cannot name a secret, a host, an image or a blob, so claiming the job cannot fail. */
static void *run_job(void *context, Job *job, ClientReply *reply, void *reply_context) {
    McpSession *session = context;
    session->reply = reply;
    session->reply_context = reply_context;
    bool is_admitted = tenant_claim_job(session->tenant, job, &(Error){0}) == 0;
    return desk_order(session->gateway->desk, job,
                      (OrderTerms){session->tenant, session, on_done, .is_admitted = is_admitted});
}

static void cancel_job(UNUSED void *context, void *order) {
    order_leave(order);
}

/* An id ends with a hash of its start and its tenant, and so is unknown to every other tenant. */
static void seal(char id[RANDOM_DIGITS + SEAL_DIGITS + 1], const char *start,
                 const Tenant *tenant) {
    AUTO(free) char *text = xasprintf("%.*s %s", RANDOM_DIGITS, start, tenant ? tenant->name : "");
    snprintf(id, RANDOM_DIGITS + SEAL_DIGITS + 1, "%.*s%.*s", RANDOM_DIGITS, start, SEAL_DIGITS,
             sha256_of(bytes_of(text)).hex);
}

static void make_room(void) {
    McpSession *session = TAILQ_LAST(&sessions, McpSessions);
    if (session_count < SESSIONS_MAX)
        return;
    while (session && session->open)
        session = TAILQ_PREV(session, McpSessions, link);
    if (!session)
        return;
    TAILQ_REMOVE(&sessions, session, link);
    session_count--;
    mcp_server_free(session->server);
    tool_free(session->tool);
    free(session);
}

static int session_open(const Exchange *exchange, const char *id, McpSession **out, Error *error) {
    McpSession *session;
    TAILQ_FOREACH (session, &sessions, link) {
        if (session->tenant == exchange->tenant && text_equal(session->id, id)) {
            TAILQ_REMOVE(&sessions, session, link);
            TAILQ_INSERT_HEAD(&sessions, *out = session, link);
            return 0;
        }
    }
    const char *name = arena_printf(exchange->arena, "mcp-%.*s", RANDOM_DIGITS, id);
    json_auto_t *template =
        json_pack("{ss ss sb}", "session", name, "batch", name, "warm", exchange->backend->warm);
    Tool *tool;
    int r = tool_new(&tool, template, exchange->backend->settings, error);
    if (r < 0)
        return r;
    make_room();
    session = *out = xcalloc(1, sizeof *session);
    *session = (McpSession){exchange->gateway, exchange->tenant, .tool = tool, .is_stranger = true};
    memcpy(session->id, id, sizeof session->id);
    session->server = mcp_server_new(tool, (McpPorts){session, run_job, cancel_job});
    TAILQ_INSERT_HEAD(&sessions, session, link);
    session_count++;
    return 0;
}

static void on_answer(void *channel, const json_t *answer) {
    Exchange *exchange = channel;
    ((McpPost *)exchange->state)->session->open--;
    const json_t *id = json_object_get(answer, "id");
    if (answer)
        exchange_answer(exchange, json_is_null(id) ? 400 : 200, json_incref((json_t *)answer));
    else
        http_answer(exchange->http, 202, NULL, bytes_of(""));
}

/* Reads the results of the calls that other gateways have served. */
static int catch_up(Exchange *exchange, Error *error) {
    McpPost *post = exchange->state;
    Archive *archive = exchange->backend->archive;
    for (;; post->calls++) {
        AUTO(free) char *id = xasprintf("%lu", post->calls + 1);
        AUTO(audit_free) Audit *audit = NULL;
        int r = archive_find(archive, post->batch, id, false, &audit, error);
        if (r == JOB_UNKNOWN && post->scans)
            r = archive_find(archive, post->batch, id, true, &audit, error);
        if (r <= 0) {
            post->failure = r < 0 ? arena_text(exchange->arena, error->text) : NULL;
            return 0;
        }
        if (audit && audit->result->snapshot) {
            Audit *older = post->files;
            post->files = audit;
            audit = older;
        }
    }
}

static void receive(Exchange *exchange) {
    McpPost *post = exchange->state;
    McpSession *session = post->session;
    AUTO(audit_free) Audit *files = post->files;
    if (post->failure) {
        session->open--;
        http_refuse(exchange->http, 503, "%s", post->failure);
        return;
    }
    session->is_stranger &= !post->scans;
    tool_resume(session->tool, post->calls, files ? files->result : NULL);
    AUTO(buffer_clear) Buffer body = exchange->http->body;
    exchange->http->body = (Buffer){0};
    mcp_server_receive(session->server, buffer_bytes(&body), on_answer, exchange);
}

static void post_message(Exchange *exchange) {
    HttpRequest *http = exchange->http;
    const char *given = pairs_find(http->headers, SESSION_HEADER);
    char id[sizeof((McpSession){0}.id)];
    seal(id, given ? given : random_id().hex, exchange->tenant);
    if (given && (!text_equal(id, given) || id[strspn(id, "0123456789abcdef")])) {
        http_refuse(http, 404, "there is no such session; initialize a new one");
        return;
    }
    McpPost *post = exchange->state = arena_alloc(exchange->arena, 1, sizeof *post);
    Error error;
    if (session_open(exchange, id, &post->session, &error) < 0) {
        http_refuse(http, 503, "%s", error.text);
        return;
    }
    McpSession *session = post->session;
    session->open++;
    session->is_stranger &= given != NULL;
    if (!given)
        http_add_header(http, SESSION_HEADER, arena_text(exchange->arena, id));
    Bytes body = buffer_bytes(&http->body);
    if (!given || !memmem(body.data, body.size, "call", strlen("call"))) {
        receive(exchange);
        return;
    }
    *post = (McpPost){session, exchange_batch(exchange, tool_session(session->tool)),
                      session->is_stranger, tool_calls(session->tool)};
    exchange_work(exchange, post->scans ? exchange->backend->scans : exchange->backend->errands,
                  catch_up, receive);
}

/* GET and DELETE get 405, by which a server says that it has no stream and ends no session. */
const Route mcp_routes[] = {
    {"POST", "/mcp", post_message},
    {0},
};
