#include "common/kafka/schema_cache.h"

#include "common/base/clock.h"
#include "common/base/thread.h"
#include "common/kafka/reader.h"
#include "common/kafka/registry.h"

enum {
    ENTRIES_MAX = 64,
    RETRY_AFTER_MS = 500,
    /* An answer is kept this long for whoever asked, however many others want its place. */
    UNREAD_KEPT_MS = 5000,
};

typedef struct CachedSchema {
    SchemaName name;
    bool wanted; /* A lookup is due or under way. */
    bool unread;
    int borrowers;
    int64_t used_ms;
    /* The latest lookup. */
    int64_t began_ms;
    int64_t ended_ms;
    int outcome;
    Schema *schema;
    Error cause;
} CachedSchema;

struct SchemaCache {
    const Settings *settings;
    const char *topic;
    Reader *reader; /* The thread's own. */

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t changed;
    pthread_t thread;
    bool has_thread;
    bool stopping;
    CachedSchema entries[ENTRIES_MAX];
    size_t count;
};

SchemaCache *schema_cache_new(const Settings *settings, const char *schemas_topic) {
    SchemaCache *cache = xcalloc(1, sizeof *cache);
    cache->settings = settings;
    cache->topic = schemas_topic;
    pthread_mutex_init(&cache->lock, NULL);
    pthread_cond_init(&cache->changed, NULL);
    return cache;
}

void schema_cache_free(SchemaCache *cache) {
    if (!cache)
        return;
    pthread_mutex_lock(&cache->lock);
    cache->stopping = true;
    pthread_cond_broadcast(&cache->changed);
    pthread_mutex_unlock(&cache->lock);
    if (cache->has_thread)
        pthread_join(cache->thread, NULL);
    for (size_t i = 0; i < cache->count; i++) {
        if (cache->entries[i].schema)
            schema_free(cache->entries[i].schema);
    }
    pthread_cond_destroy(&cache->changed);
    pthread_mutex_destroy(&cache->lock);
    free(cache);
}

/* Anyone may have written the record, so its key is checked against its content. */
static int parse_published(Bytes text, uint64_t fingerprint, Schema **schema, Error *error) {
    AUTO(schema_free) Schema *parsed = NULL;
    if (schema_parse(text, &parsed, error) < 0)
        return -EINVAL;
    if (schema_fingerprint(parsed) != fingerprint)
        return error_set(error, -EINVAL, "what is published under that key has the fingerprint %s",
                         fingerprint_key(schema_fingerprint(parsed)).hex);
    *schema = TAKE(parsed);
    return 0;
}

static int fetch_published(SchemaCache *cache, uint64_t fingerprint, Schema **schema,
                           Error *error) {
    if (!cache->reader && reader_new(cache->settings, &cache->reader, error) < 0)
        return -EAGAIN;
    if (reader_start(cache->reader, cache->topic, (Offsets){0}, error) < 0)
        return -EAGAIN;
    FingerprintKey key = fingerprint_key(fingerprint);
    Error cause = {"its writer must publish it there first"};
    const rd_kafka_message_t *message = NULL;
    int r = 0;
    while ((r = reader_scan(cache->reader, &message, error)) > 0) {
        if (bytes_equal(message_key(message), bytes_of(key.hex)) && message->payload &&
            parse_published(message_value(message), fingerprint, schema, &cause) == 0)
            return 0;
    }
    if (r < 0)
        return -EAGAIN;
    return error_set(error, -ENOENT, "the record's schema, %s, is not in %s: %s", key.hex,
                     cache->topic, cause.text);
}

/* Called and returns with the lock held. A wanted entry is never given away meanwhile. */
static void look_up(SchemaCache *cache, CachedSchema *entry) {
    CachedSchema answer = {.name = entry->name, .unread = true, .began_ms = clock_steady_ms()};
    pthread_mutex_unlock(&cache->lock);
    if (answer.name.framing == FRAMING_CONFLUENT)
        answer.outcome = registry_fetch(cache->settings, (uint32_t)answer.name.id, &answer.schema,
                                        &answer.cause);
    else
        answer.outcome = fetch_published(cache, answer.name.id, &answer.schema, &answer.cause);
    answer.used_ms = answer.ended_ms = clock_steady_ms();
    pthread_mutex_lock(&cache->lock);

    bool was_away = entry->ended_ms && entry->outcome == -EAGAIN;
    if (answer.outcome == -EAGAIN && !was_away)
        log_warning("records are waiting for their schema: %s", answer.cause.text);
    else if (answer.outcome != -EAGAIN && was_away)
        log_info("schemas can be looked up again");
    *entry = answer;
    pthread_cond_broadcast(&cache->changed);
}

/* The one that has gone longest without a lookup, so that an outage starves no other source. */
static CachedSchema *next_wanted(SchemaCache *cache) {
    CachedSchema *next = NULL;
    for (CachedSchema *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        if (entry->wanted && (!next || entry->ended_ms < next->ended_ms))
            next = entry;
    }
    return next;
}

static void *serve(void *context) {
    SchemaCache *cache = context;
    pthread_mutex_lock(&cache->lock);
    while (!cache->stopping) {
        CachedSchema *entry = next_wanted(cache);
        if (entry) {
            look_up(cache, entry);
        } else if (cache->reader) {
            pthread_mutex_unlock(&cache->lock);
            reader_free(TAKE(cache->reader)); /* It would go on fetching. */
            pthread_mutex_lock(&cache->lock);
        } else {
            pthread_cond_wait(&cache->changed, &cache->lock);
        }
    }
    pthread_mutex_unlock(&cache->lock);
    reader_free(cache->reader);
    return NULL;
}

static bool is_spare(const CachedSchema *entry) {
    return !entry->wanted && entry->borrowers == 0 &&
           (!entry->unread || clock_steady_ms() - entry->ended_ms > UNREAD_KEPT_MS);
}

/* The name's entry, in place of the least recently used if need be. NULL if all are busy. */
static CachedSchema *find_entry(SchemaCache *cache, SchemaName name) {
    CachedSchema *spare = NULL;
    for (CachedSchema *entry = cache->entries; entry < cache->entries + cache->count; entry++) {
        if (entry->name.framing == name.framing && entry->name.id == name.id)
            return entry;
        if (is_spare(entry) && (!spare || entry->used_ms < spare->used_ms))
            spare = entry;
    }
    if (cache->count < ENTRIES_MAX)
        spare = &cache->entries[cache->count++];
    if (!spare)
        return NULL;
    if (spare->schema)
        schema_free(spare->schema);
    *spare = (CachedSchema){
        .name = name, .outcome = -EAGAIN, .cause = {"looking up the record's schema"}};
    return spare;
}

static int request_lookup(SchemaCache *cache, CachedSchema *entry, Error *error) {
    if (!cache->has_thread && thread_start(&cache->thread, "schemas", serve, cache, error) < 0)
        return -EAGAIN;
    cache->has_thread = true;
    if (!entry->wanted)
        pthread_cond_broadcast(&cache->changed);
    entry->wanted = true;
    return 0;
}

static int borrow_locked(SchemaCache *cache, SchemaName name, int64_t received_ms, bool wait,
                         const Schema **schema, Error *error) {
    for (;;) {
        CachedSchema *entry = find_entry(cache, name);
        if (!entry)
            return error_set(error, -EAGAIN, "too many schemas are being looked up");
        entry->used_ms = clock_steady_ms();
        entry->unread = false;
        if (entry->schema) {
            entry->borrowers++;
            *schema = entry->schema;
            return 0;
        }
        bool away = entry->outcome == -EAGAIN;
        if (entry->began_ms > received_ms && (!away || wait))
            return error_set(error, entry->outcome, "%s", entry->cause.text);
        bool resting = away && !wait && clock_steady_ms() - entry->ended_ms < RETRY_AFTER_MS;
        if (!resting && request_lookup(cache, entry, error) < 0)
            return -EAGAIN;
        if (!wait)
            return error_set(error, -EAGAIN, "%s",
                             away ? entry->cause.text : "looking up the record's schema");
        pthread_cond_wait(&cache->changed, &cache->lock);
    }
}

int schema_cache_borrow(SchemaCache *cache, SchemaName name, int64_t received_ms, bool wait,
                        const Schema **schema, Error *error) {
    pthread_mutex_lock(&cache->lock);
    int r = borrow_locked(cache, name, received_ms, wait, schema, error);
    pthread_mutex_unlock(&cache->lock);
    return r;
}

void schema_cache_return(SchemaCache *cache, const Schema *schema) {
    pthread_mutex_lock(&cache->lock);
    for (size_t i = 0; i < cache->count; i++)
        cache->entries[i].borrowers -= cache->entries[i].schema == schema;
    pthread_mutex_unlock(&cache->lock);
}
