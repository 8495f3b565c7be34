#include "producer-cli/client/transport/inbox.h"

enum { WAIT_MS = 100, RECORDS_MAX = 1024, RECORDS_MAX_BYTES = 4 * MIB };

static void read_records(Inbox *inbox) {
    Cluster *cluster = inbox->cluster;
    Arena *arena = &inbox->arena;
    inbox->failure.text[0] = '\0';
    if (!inbox->started && manifest_start_reader(inbox->start, cluster->reader,
                                                 cluster->topics->results, &inbox->failure) < 0)
        return;
    inbox->started = true;
    const rd_kafka_message_t *message;
    for (int wait_ms = inbox->may_wait ? WAIT_MS : 0;
         inbox->items.count < RECORDS_MAX && arena->size < RECORDS_MAX_BYTES &&
         reader_next(cluster->reader, wait_ms, &message, &inbox->failure) > 0;
         wait_ms = 0) {
        if (!message_header_is(message, HEADER_TYPE, "result"))
            continue;
        InboxItem item = {arena_bytes(arena, message_header(message, HEADER_BATCH)).data,
                          arena_bytes(arena, message_key(message)).data,
                          arena_bytes(arena, message_value(message))};
        if (item.batch && item.id)
            *LIST_ADD(arena, &inbox->items) = item;
    }
}

void inbox_fill(Inbox *inbox) {
    inbox->decoded = inbox->items.count > 0;
    Error error;
    FOR_EACH (item, inbox->items)
        if (wire_decode_result(inbox->cluster->wire, item->value, WIRE_WAIT, &item->result,
                               &error) < 0)
            item->failure = arena_printf(&inbox->arena, "cannot read a result: %s", error.text);
    if (!inbox->decoded)
        read_records(inbox);
}

bool inbox_is_early(const Inbox *inbox, RequestTable *requests) {
    FOR_EACH (item, inbox->items)
        for (ClientRequest *request = NULL;
             inbox->decoded && (request = requests_find(requests, item->batch, item->id, request));)
            if (!request->sent_ms)
                return true;
    return false;
}

static ClientRequest *waiter_for(const InboxItem *item, RequestTable *requests) {
    ClientRequest *request = requests_find(requests, item->batch, item->id, NULL);
    return request ? request : requests_find(requests, item->batch, NULL, NULL);
}

bool inbox_empty(Inbox *inbox, RequestTable *requests) {
    bool found = inbox->items.count > 0;
    size_t kept = 0;
    FOR_EACH (item, inbox->items) {
        ClientRequest *request = item->result ? NULL : waiter_for(item, requests);
        if (item->result)
            requests_deliver(requests, TAKE(item->result));
        else if (request && !inbox->decoded)
            inbox->items.items[kept++] = *item;
        else if (request && (request->sent_ms || request->kind == REQUEST_FOLLOW))
            requests_fail(requests, request, item->failure);
    }
    inbox->items.count = kept;
    if (!kept)
        inbox_clear(inbox);
    if (inbox->failure.text[0])
        requests_each(requests, requests_fail, inbox->failure.text);
    return found;
}

void inbox_clear(Inbox *inbox) {
    FOR_EACH (item, inbox->items)
        if (item->result)
            result_free(item->result);
    inbox->items = (__typeof__(inbox->items)){0};
    arena_clear(&inbox->arena);
}
