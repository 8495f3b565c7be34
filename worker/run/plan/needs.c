#include "worker/run/plan/needs.h"

#include "common/base/text.h"

static void add_texts(Buffer *out, const char *const *texts, size_t count) {
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "%s\n", texts[i] ? texts[i] : "");
}

static void add_limits(Buffer *out, const Limits *limits) {
    json_auto_t *json = limits_to_json(limits);
    if (json_object_size(json))
        text_append_json(out, json, JSON_COMPACT);
}

uint32_t needs_hash(const Job *job) {
    AUTO(buffer_clear) Buffer needs = {0};
    const char *names[] = {job->language, job->checker.language, job->image, job->user};
    add_texts(&needs, names, COUNT_OF(names));
    add_texts(&needs, job->secrets.items, job->secrets.count);
    add_texts(&needs, job->allow_hosts.items, job->allow_hosts.count);
    buffer_printf(&needs, "%d %d %d %d %lld", job->writable_root, job->runtime, job->untrusted,
                  job->lockfile.text ? (int)job->lockfile.kind : -1,
                  (long long)job->total_timeout_ms.value);
    add_limits(&needs, &job->limits);
    add_limits(&needs, &job->build_limits);
    add_limits(&needs, &job->checker.limits);
    FOR_EACH (test, job->cases)
        add_limits(&needs, &test->limits);
    Sha256 hash = sha256_of(buffer_bytes(&needs));
    hash.hex[8] = '\0';
    return (uint32_t)strtoul(hash.hex, NULL, 16) | 1; /* Redis has another use for 0. */
}

bool needs_are_unmet(const RunResult *run) {
    static const char *const reasons[] = {
        "unknown_language", "language_unavailable", "unknown_image",    "runtime_unavailable",
        "limit_too_high",   "secret_missing",       "host_not_allowed", "secret_host_not_allowed",
        "no_package_index", "no_installer",         "root_not_allowed",
    };
    for (size_t i = 0; run->status == STATUS_REJECTED && i < COUNT_OF(reasons); i++)
        if (text_equal(run->reason, reasons[i]))
            return true;
    return false;
}
