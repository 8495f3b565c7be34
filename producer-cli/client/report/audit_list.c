#include "producer-cli/client/report/audit_list.h"

typedef struct AuditListEntry {
    int64_t time_ms;
    uint64_t place;
} AuditListEntry;

int64_t audit_time_ms(const Audit *audit) {
    return long_or(audit->started_ms, audit->finished_ms.value);
}

static int add(Audit *audit, void *context, Error *error) {
    AuditList *list = context;
    AUTO(buffer_clear) Buffer rendered = {0};
    list->render(audit, &rendered);
    AuditListEntry entry = {audit_time_ms(audit), list->spool.size};
    buffer_append(&list->entries, &entry, sizeof entry);
    list->count++;
    return spool_add(&list->spool, buffer_bytes(&rendered), error);
}

static int earlier_first(const void *a, const void *b) {
    const AuditListEntry *first = a;
    const AuditListEntry *second = b;
    if (first->time_ms != second->time_ms)
        return first->time_ms < second->time_ms ? -1 : 1;
    return (first->place > second->place) - (first->place < second->place);
}

int audit_list_load(AuditList *list, History *history, AuditFilter filter, Error *error) {
    int r = history_each_audit(history, filter, add, list, error);
    if (list->count)
        qsort(list->entries.data, list->count, sizeof(AuditListEntry), earlier_first);
    return r;
}

int audit_list_read(AuditList *list, size_t index, Bytes *rendered, Error *error) {
    uint64_t place = ((const AuditListEntry *)list->entries.data)[index].place;
    return spool_read(&list->spool, &place, rendered, error);
}

void audit_list_clear(AuditList *list) {
    spool_clear(&list->spool);
    buffer_clear(&list->entries);
}
