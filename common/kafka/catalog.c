#include "common/kafka/catalog.h"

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

typedef struct Entry {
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
} Entry;

struct Catalog {
    const Settings *settings;
    const char *topic;
    Reader *reader; /* The thread's own. */

    pthread_mutex_t lock; /* Guards the rest. */
    pthread_cond_t changed;
    pthread_t thread;
    bool has_thread;
    bool stopping;
    Entry entries[ENTRIES_MAX];
    size_t count;
};

Catalog *catalog_new(const Settings *settings, const char *schemas_topic) {
    Catalog *catalog = xcalloc(1, sizeof *catalog);
    catalog->settings = settings;
    catalog->topic = schemas_topic;
    pthread_mutex_init(&catalog->lock, NULL);
    pthread_cond_init(&catalog->changed, NULL);
    return catalog;
}

void catalog_free(Catalog *catalog) {
    if (!catalog)
        return;
    pthread_mutex_lock(&catalog->lock);
    catalog->stopping = true;
    pthread_cond_broadcast(&catalog->changed);
    pthread_mutex_unlock(&catalog->lock);
    if (catalog->has_thread)
        pthread_join(catalog->thread, NULL);
    for (size_t i = 0; i < catalog->count; i++) {
        if (catalog->entries[i].schema)
            schema_free(catalog->entries[i].schema);
    }
    pthread_cond_destroy(&catalog->changed);
    pthread_mutex_destroy(&catalog->lock);
    free(catalog);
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

static int fetch_published(Catalog *catalog, uint64_t fingerprint, Schema **schema, Error *error) {
    if (!catalog->reader && reader_new(catalog->settings, &catalog->reader, error) < 0)
        return -EAGAIN;
    if (reader_start(catalog->reader, catalog->topic, (Offsets){0}, error) < 0)
        return -EAGAIN;
    FingerprintKey key = fingerprint_key(fingerprint);
    Error cause = {"its writer must publish it there first"};
    const rd_kafka_message_t *message = NULL;
    int r = 0;
    while ((r = reader_scan(catalog->reader, &message, error)) > 0) {
        if (bytes_equal(message_key(message), bytes_of(key.hex)) && message->payload &&
            parse_published(message_value(message), fingerprint, schema, &cause) == 0)
            return 0;
    }
    if (r < 0)
        return -EAGAIN;
    return error_set(error, -ENOENT, "the record's schema, %s, is not in %s: %s", key.hex,
                     catalog->topic, cause.text);
}

/* Called and returns with the lock held. A wanted entry is never given away meanwhile. */
static void look_up(Catalog *catalog, Entry *entry) {
    Entry answer = {.name = entry->name, .unread = true, .began_ms = clock_steady_ms()};
    pthread_mutex_unlock(&catalog->lock);
    if (answer.name.framing == FRAMING_CONFLUENT)
        answer.outcome = registry_fetch(catalog->settings, (uint32_t)answer.name.id, &answer.schema,
                                        &answer.cause);
    else
        answer.outcome = fetch_published(catalog, answer.name.id, &answer.schema, &answer.cause);
    answer.used_ms = answer.ended_ms = clock_steady_ms();
    pthread_mutex_lock(&catalog->lock);

    bool was_away = entry->ended_ms && entry->outcome == -EAGAIN;
    if (answer.outcome == -EAGAIN && !was_away)
        log_warning("records are waiting for their schema: %s", answer.cause.text);
    else if (answer.outcome != -EAGAIN && was_away)
        log_info("schemas can be looked up again");
    *entry = answer;
    pthread_cond_broadcast(&catalog->changed);
}

/* The one that has gone longest without a lookup, so that an outage starves no other source. */
static Entry *next_wanted(Catalog *catalog) {
    Entry *next = NULL;
    for (Entry *entry = catalog->entries; entry < catalog->entries + catalog->count; entry++) {
        if (entry->wanted && (!next || entry->ended_ms < next->ended_ms))
            next = entry;
    }
    return next;
}

static void *serve(void *context) {
    Catalog *catalog = context;
    pthread_mutex_lock(&catalog->lock);
    while (!catalog->stopping) {
        Entry *entry = next_wanted(catalog);
        if (entry) {
            look_up(catalog, entry);
        } else if (catalog->reader) {
            pthread_mutex_unlock(&catalog->lock);
            reader_free(TAKE(catalog->reader)); /* It would go on fetching. */
            pthread_mutex_lock(&catalog->lock);
        } else {
            pthread_cond_wait(&catalog->changed, &catalog->lock);
        }
    }
    pthread_mutex_unlock(&catalog->lock);
    reader_free(catalog->reader);
    return NULL;
}

static bool is_spare(const Entry *entry) {
    return !entry->wanted && entry->borrowers == 0 &&
           (!entry->unread || clock_steady_ms() - entry->ended_ms > UNREAD_KEPT_MS);
}

/* The name's entry, in place of the least recently used if need be. NULL if all are busy. */
static Entry *find_entry(Catalog *catalog, SchemaName name) {
    Entry *spare = NULL;
    for (Entry *entry = catalog->entries; entry < catalog->entries + catalog->count; entry++) {
        if (entry->name.framing == name.framing && entry->name.id == name.id)
            return entry;
        if (is_spare(entry) && (!spare || entry->used_ms < spare->used_ms))
            spare = entry;
    }
    if (catalog->count < ENTRIES_MAX)
        spare = &catalog->entries[catalog->count++];
    if (!spare)
        return NULL;
    if (spare->schema)
        schema_free(spare->schema);
    *spare = (Entry){.name = name, .outcome = -EAGAIN, .cause = {"looking up the record's schema"}};
    return spare;
}

static int request_lookup(Catalog *catalog, Entry *entry, Error *error) {
    if (!catalog->has_thread &&
        thread_start(&catalog->thread, "schemas", serve, catalog, error) < 0)
        return -EAGAIN;
    catalog->has_thread = true;
    if (!entry->wanted)
        pthread_cond_broadcast(&catalog->changed);
    entry->wanted = true;
    return 0;
}

static int borrow_locked(Catalog *catalog, SchemaName name, int64_t received_ms, bool wait,
                         const Schema **schema, Error *error) {
    for (;;) {
        Entry *entry = find_entry(catalog, name);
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
        if (!resting && request_lookup(catalog, entry, error) < 0)
            return -EAGAIN;
        if (!wait)
            return error_set(error, -EAGAIN, "%s",
                             away ? entry->cause.text : "looking up the record's schema");
        pthread_cond_wait(&catalog->changed, &catalog->lock);
    }
}

int catalog_borrow(Catalog *catalog, SchemaName name, int64_t received_ms, bool wait,
                   const Schema **schema, Error *error) {
    pthread_mutex_lock(&catalog->lock);
    int r = borrow_locked(catalog, name, received_ms, wait, schema, error);
    pthread_mutex_unlock(&catalog->lock);
    return r;
}

void catalog_return(Catalog *catalog, const Schema *schema) {
    pthread_mutex_lock(&catalog->lock);
    for (size_t i = 0; i < catalog->count; i++)
        catalog->entries[i].borrowers -= catalog->entries[i].schema == schema;
    pthread_mutex_unlock(&catalog->lock);
}
