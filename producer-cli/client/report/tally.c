#include "producer-cli/client/report/tally.h"

void tally_add(Tally *tally, Status status) {
    tally->by_status[status]++;
    tally->done++;
}

size_t tally_without_verdict(const Tally *tally) {
    size_t count = 0;
    for (int status = 0; status < STATUS_COUNT; status++)
        if (!status_is_verdict(status))
            count += tally->by_status[status];
    return count;
}

void tally_describe(const Tally *tally, Buffer *out) {
    const char *separator = "";
    for (int i = 0; i < STATUS_COUNT; i++) {
        Status status = (STATUS_OK + i) % STATUS_COUNT;
        if (tally->by_status[status]) {
            buffer_printf(out, "%s%zu %s", separator, tally->by_status[status],
                          status_name(status));
            separator = ", ";
        }
    }
    if (tally->done == 0)
        buffer_printf(out, "no results");
}

json_t *tally_to_json(const Tally *tally) {
    json_t *counts = json_object();
    for (int i = 0; i < STATUS_COUNT; i++) {
        Status status = (STATUS_OK + i) % STATUS_COUNT;
        if (tally->by_status[status])
            json_object_set_new(counts, status_name(status),
                                json_integer((json_int_t)tally->by_status[status]));
    }
    return counts;
}
