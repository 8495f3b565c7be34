#include "common/kafka/wire.h"

#include <sys/mman.h>

#include "common/avro/codec.h"
#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/kafka/bare.h"
#include "common/kafka/registry.h"
#include "common/kafka/schema_cache.h"

/* No limit of a job lets a record come near this. */
#define WHOLE_MAX_BYTES (64 * MIB)

typedef enum RecordKind { KIND_JOB, KIND_RESULT, KIND_AUDIT, KIND_COUNT } RecordKind;

static const struct {
    const char *type;
    const Schema *(*schema)(void);
    WireWrites writes;
} kinds[KIND_COUNT] = {
    [KIND_JOB] = {"job", schema_of_job, WIRE_WRITES_JOBS},
    [KIND_RESULT] = {"result", schema_of_result, WIRE_WRITES_RESULTS},
    [KIND_AUDIT] = {"audit", schema_of_audit, WIRE_WRITES_RESULTS},
};

struct Wire {
    const Settings *settings;
    Topics topics;
    SchemaCache *schemas;
    BlobStore *store;
    uint32_t registry_ids[KIND_COUNT];
};

int wire_new(const Settings *settings, Wire **wire, Error *error) {
    AUTO(wire_free) Wire *made = xcalloc(1, sizeof *made);
    made->settings = settings;
    made->schemas = schema_cache_new(settings, made->topics.schemas);
    int r = topics_init(&made->topics, settings, error);
    if (r == 0)
        r = blob_store_open(settings, &made->store, error);
    if (r == 0)
        *wire = TAKE(made);
    return r;
}

void wire_free(Wire *wire) {
    if (!wire)
        return;
    schema_cache_free(wire->schemas);
    blob_store_free(wire->store);
    free(wire);
}

const Topics *wire_topics(const Wire *wire) {
    return &wire->topics;
}

BlobStore *wire_store(const Wire *wire) {
    return wire->store;
}

static int publish(const Wire *wire, const Schema *schema, Producer *producer, Error *error) {
    FingerprintKey key = fingerprint_key(schema_fingerprint(schema));
    Record record = {wire->topics.schemas, bytes_of(key.hex), schema_text(schema), "schema"};
    return producer_send(producer, &record, error);
}

int wire_announce(Wire *wire, WireWrites writes, Producer *producer, Error *error) {
    Framing framing = wire->settings->output_framing;
    AUTO(producer_free) Producer *own = NULL;
    int r = 0;
    if (framing == FRAMING_SINGLE_OBJECT && !producer) {
        r = producer_new(wire->settings, NULL, &own, error);
        producer = own;
        if (r == 0)
            r = topic_partition_count(producer_client(own), wire->topics.schemas, error);
    }
    for (RecordKind kind = 0; kind < KIND_COUNT && r >= 0; kind++) {
        if (!(writes & kinds[kind].writes))
            continue;
        const Schema *schema = kinds[kind].schema();
        if (framing == FRAMING_SINGLE_OBJECT)
            r = publish(wire, schema, producer, error);
        else if (framing == FRAMING_CONFLUENT)
            r = registry_register(wire->settings, schema, &wire->registry_ids[kind], error);
    }
    if (r >= 0 && framing == FRAMING_SINGLE_OBJECT)
        r = producer_flush(producer, KAFKA_TIMEOUT_MS, error);
    return r;
}

static Buffer start_value(const Wire *wire, RecordKind kind) {
    SchemaName name = {wire->settings->output_framing, wire->registry_ids[kind]};
    if (name.framing == FRAMING_SINGLE_OBJECT)
        name.id = schema_fingerprint(kinds[kind].schema());
    Buffer value = {0};
    frame_append(&value, name);
    return value;
}

/* Jobs and results have the same three names. */
#define RECORD_OF(arena, topic_name, kind, named, buffer)                                          \
    ((Record){                                                                                     \
        .topic = (topic_name),                                                                     \
        .key = (named)->id ? arena_bytes(arena, bytes_of((named)->id)) : (Bytes){0},               \
        .value = arena_bytes(arena, buffer_bytes(buffer)),                                         \
        .type = kinds[kind].type,                                                                  \
        .batch = arena_text(arena, (named)->batch),                                                \
        .session = arena_text(arena, (named)->session),                                            \
    })

int wire_encode_job(const Wire *wire, const Job *job, Arena *arena, Record *record, Error *error) {
    AUTO(buffer_clear) Buffer value = start_value(wire, KIND_JOB);
    size_t header_size = value.size;
    job_encode(job, &value);
    int r = job_check_size(value.size - header_size, error);
    if (r < 0)
        return r;
    const Topics *topics = &wire->topics;
    const char *topic = job->lane == LANE_INTERACTIVE ? topics->interactive : topics->jobs;
    *record = RECORD_OF(arena, topic, KIND_JOB, job, &value);
    record->tenant = arena_text(arena, job->tenant);
    return 0;
}

static int check_size(const Buffer *value, Error *error) {
    if (value->size <= WHOLE_MAX_BYTES)
        return 0;
    return error_set(error, -EMSGSIZE, "a record of %zu bytes is over the limit of %d", value->size,
                     (int)WHOLE_MAX_BYTES);
}

int wire_encode_result(const Wire *wire, const Result *result, Arena *arena, Record *record,
                       Error *error) {
    AUTO(buffer_clear) Buffer value = start_value(wire, KIND_RESULT);
    result_encode(result, &value);
    int r = check_size(&value, error);
    if (r == 0)
        *record = RECORD_OF(arena, wire->topics.results, KIND_RESULT, result, &value);
    return r;
}

int wire_encode_audit(const Wire *wire, const Audit *audit, Arena *arena, Record *record,
                      Error *error) {
    AUTO(buffer_clear) Buffer value = start_value(wire, KIND_AUDIT);
    audit_encode(audit, &value);
    int r = check_size(&value, error);
    if (r == 0)
        *record = RECORD_OF(arena, wire->topics.audit, KIND_AUDIT, audit->result, &value);
    return r;
}

static int decode_body(RecordKind kind, const Schema *writer, Bytes body, void *object,
                       Error *error) {
    if (kind == KIND_JOB)
        return job_decode(writer, body, object, error);
    if (kind == KIND_RESULT)
        return result_decode(writer, body, object, error);
    return audit_decode(writer, body, object, error);
}

static int decode_named(Wire *wire, RecordKind kind, Frame frame, int64_t received_ms, void *object,
                        Error *error) {
    const Schema *writer = kinds[kind].schema();
    if (frame.schema.framing == FRAMING_SINGLE_OBJECT &&
        frame.schema.id == schema_fingerprint(writer))
        return decode_body(kind, writer, frame.body, object, error);

    bool wait = received_ms == WIRE_WAIT;
    int r = schema_cache_borrow(wire->schemas, frame.schema, wait ? clock_steady_ms() : received_ms,
                                wait, &writer, error);
    if (r < 0)
        return r;
    r = decode_body(kind, writer, frame.body, object, error);
    schema_cache_return(wire->schemas, writer);
    return r;
}

static int decode(Wire *wire, RecordKind kind, Bytes value, int64_t received_ms, void *object,
                  Error *error) {
    if (value.size == 0)
        return error_set(error, -EINVAL, "the record has no value");
    const Settings *settings = wire->settings;
    Frame frame = frame_parse(value);
    if (frame.schema.framing == FRAMING_SINGLE_OBJECT)
        return decode_named(wire, kind, frame, received_ms, object, error);

    /* Bare Avro can start with a zero, as Confluent's frame does. Decoding tells them apart. */
    bool registered = frame.schema.framing == FRAMING_CONFLUENT && settings->schema_registry;
    if (settings->accept_bare || settings->output_framing == FRAMING_BARE) {
        int r = decode_body(kind, kinds[kind].schema(), value, object, error);
        AUTO(schema_free)
        Schema *earlier = r == -EBADMSG ? bare_earlier_writer(kinds[kind].schema(), value) : NULL;
        if (earlier)
            r = decode_body(kind, earlier, value, object, error);
        if (r == 0 || !registered || (kind == KIND_JOB && *(Job **)object))
            return r;
    }
    if (registered)
        return decode_named(wire, kind, frame, received_ms, object, error);
    if (frame.schema.framing == FRAMING_CONFLUENT)
        return error_set(error, -EINVAL,
                         "the record is not in Avro's single-object encoding; the Confluent "
                         "framing needs the setting schema-registry, and bare Avro accept-bare");
    return error_set(error, -EINVAL, "the record %s Avro's single-object encoding%s",
                     value.data[0] == '{' ? "looks like JSON, but must be in" : "is not in",
                     value.data[0] == '{' ? "" : "; bare Avro needs the setting accept-bare");
}

int wire_decode_job(Wire *wire, Bytes value, int64_t received_ms, Job **job, Error *error) {
    *job = NULL;
    return decode(wire, KIND_JOB, value, received_ms, job, error);
}

static int decode_blob(Wire *wire, RecordKind kind, const char *digest, void *object,
                       Error *error) {
    AUTO(close) int fd = memfd_create("record", MFD_CLOEXEC);
    if (fd < 0)
        return error_errno(error, "cannot make room for it");
    int r = blob_store_get(wire->store, digest, WHOLE_MAX_BYTES, fd, error);
    if (r < 0)
        return r;
    AUTO(buffer_clear) Buffer value = {0};
    if (lseek(fd, 0, SEEK_SET) < 0 || fd_read_all(fd, WHOLE_MAX_BYTES, &value) < 0)
        return error_errno(error, "cannot read it back");
    return decode(wire, kind, buffer_bytes(&value), WIRE_WAIT, object, error);
}

static bool fetch_whole(Wire *wire, RecordKind kind, const char *digest, const char *id,
                        void *object) {
    Error error;
    if (!digest || decode_blob(wire, kind, digest, object, &error) == 0)
        return digest != NULL;
    log_write(LEVEL_WARNING, LOG_FIELDS("id", id), "only a short form of the %s record is here: %s",
              kinds[kind].type, error.text);
    return false;
}

int wire_decode_result(Wire *wire, Bytes value, int64_t received_ms, Result **result,
                       Error *error) {
    int r = decode(wire, KIND_RESULT, value, received_ms, result, error);
    Result *whole = NULL;
    if (r < 0 || !fetch_whole(wire, KIND_RESULT, (*result)->overflow, (*result)->id, &whole) ||
        !whole)
        return r;
    /* A worker that could not fetch the first result of a repeat passes its blob on. */
    whole->duplicate = (*result)->duplicate;
    whole->source = (*result)->source;
    whole->source.topic = arena_text(&whole->arena, whole->source.topic);
    result_free(*result);
    *result = whole;
    return 0;
}

int wire_decode_audit(Wire *wire, Bytes value, int64_t received_ms, Audit **audit, Error *error) {
    int r = decode(wire, KIND_AUDIT, value, received_ms, audit, error);
    Audit *whole = NULL;
    if (r < 0 || !fetch_whole(wire, KIND_AUDIT, (*audit)->overflow, (*audit)->result->id, &whole))
        return r;
    audit_free(*audit);
    *audit = whole;
    return 0;
}
