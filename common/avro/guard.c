#include "common/avro/guard.h"

#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"

/*
 * Null takes no bytes, so the length of a record alone does not bound what it decodes to. These
 * leave room for a result of 10,000 cases inside its audit record.
 */
enum { FREE_VALUES = 8192, VALUES_PER_BYTE = 3, MAX_VALUES = 600000 };

typedef struct Guard {
    Bytes rest;
    size_t values_left;
    const char *fault;
    const char *field; /* The innermost one that holds the fault. */
} Guard;

static bool walk(Guard *guard, const Type *type);

bool avro_take_long(Bytes *bytes, int64_t *value) {
    uint64_t zigzag = 0;
    for (size_t i = 0; i < bytes->size && i < 10; i++) {
        unsigned char byte = (unsigned char)bytes->data[i];
        if (i == 9 && byte > 1)
            return false;
        zigzag |= (uint64_t)(byte & 0x7f) << 7 * i;
        if (byte < 0x80) {
            *value = (int64_t)(zigzag >> 1 ^ (zigzag & 1 ? UINT64_MAX : 0));
            *bytes = (Bytes){bytes->data + i + 1, bytes->size - i - 1};
            return true;
        }
    }
    return false;
}

void avro_append_long(Buffer *out, int64_t value) {
    uint64_t zigzag = (uint64_t)value << 1 ^ (value < 0 ? UINT64_MAX : 0);
    do {
        unsigned char byte = (zigzag & 0x7f) | (zigzag > 0x7f ? 0x80 : 0);
        buffer_append(out, &byte, 1);
    } while (zigzag >>= 7);
}

static bool fail(Guard *guard, const char *fault) {
    guard->fault = fault;
    return false;
}

static bool take_long(Guard *guard, int64_t least, int64_t most, int64_t *value) {
    if (!avro_take_long(&guard->rest, value))
        return fail(guard, "a number is cut short or too long");
    return (*value >= least && *value <= most) || fail(guard, "a number is out of range");
}

static bool take_fixed(Guard *guard, int64_t size, Bytes *taken) {
    if ((uint64_t)size > guard->rest.size)
        return fail(guard, "a value runs past the end");
    *taken = (Bytes){guard->rest.data, (size_t)size};
    guard->rest = (Bytes){guard->rest.data + size, guard->rest.size - (size_t)size};
    return true;
}

static bool take_bytes(Guard *guard, Bytes *taken) {
    int64_t size;
    return take_long(guard, 0, INT64_MAX, &size) && take_fixed(guard, size, taken);
}

static bool take_string(Guard *guard, Bytes *taken) {
    return take_bytes(guard, taken) &&
           (utf8_is_valid(*taken) || fail(guard, "a string is not UTF-8"));
}

static bool take_key(Guard *guard) {
    Bytes key;
    /* avro-c would cut the key there, and so merge two entries. */
    return take_string(guard, &key) &&
           (!memchr(key.data, '\0', key.size) || fail(guard, "a key holds a NUL"));
}

static bool walk_blocks(Guard *guard, const Type *type) {
    for (;;) {
        int64_t count, block_bytes;
        if (!take_long(guard, INT64_MIN, INT64_MAX, &count))
            return false;
        if (count < -MAX_VALUES || count > MAX_VALUES)
            return fail(guard, "it holds too many values");
        if (count == 0)
            return true;
        if (count < 0 && !take_long(guard, 0, INT64_MAX, &block_bytes))
            return false;
        for (count = count < 0 ? -count : count; count > 0; count--)
            if ((type->kind == AVRO_MAP && !take_key(guard)) || !walk(guard, type->parts.items))
                return false;
    }
}

static bool walk_fields(Guard *guard, const Type *record) {
    FOR_EACH (field, record->parts)
        if (!walk(guard, field)) {
            guard->field = guard->field ? guard->field : field->field_name;
            return false;
        }
    return true;
}

static bool walk(Guard *guard, const Type *type) {
    /* A union is as large in memory as its largest branch, whichever one the bytes choose. */
    size_t cost = type->kind == AVRO_UNION ? 1 + type->inline_values / 16 : 1;
    if (cost > guard->values_left)
        return fail(guard, "it holds too many values");
    guard->values_left -= cost;

    Bytes taken;
    int64_t number;
    switch (type->kind) {
    case AVRO_NULL:
        return true;
    case AVRO_BOOLEAN:
        return take_fixed(guard, 1, &taken) &&
               ((unsigned char)*taken.data <= 1 || fail(guard, "a boolean is not 0 or 1"));
    case AVRO_INT32:
        return take_long(guard, INT32_MIN, INT32_MAX, &number);
    case AVRO_INT64:
        return take_long(guard, INT64_MIN, INT64_MAX, &number);
    case AVRO_FLOAT:
        return take_fixed(guard, 4, &taken);
    case AVRO_DOUBLE:
        return take_fixed(guard, 8, &taken);
    case AVRO_FIXED:
        return take_fixed(guard, type->fixed_size, &taken);
    case AVRO_BYTES:
        return take_bytes(guard, &taken);
    case AVRO_STRING:
        return take_string(guard, &taken);
    case AVRO_ENUM:
        return take_long(guard, 0, (int64_t)type->symbols.count - 1, &number);
    case AVRO_UNION:
        return take_long(guard, 0, (int64_t)type->parts.count - 1, &number) &&
               walk(guard, &type->parts.items[number]);
    case AVRO_RECORD:
        return walk_fields(guard, type);
    default:
        return walk_blocks(guard, type);
    }
}

int guard_measure(const Schema *schema, Bytes bytes, size_t *size, Error *error) {
    Guard guard = {.rest = bytes.data ? bytes : bytes_of(""),
                   .values_left = MIN(FREE_VALUES + VALUES_PER_BYTE * bytes.size, MAX_VALUES)};
    if (!walk(&guard, &schema->root))
        return error_set(error, -EBADMSG, "malformed Avro at byte %zu%s%s: %s",
                         bytes.size - guard.rest.size, guard.field ? ", in " : "",
                         guard.field ? guard.field : "", guard.fault);
    *size = bytes.size - guard.rest.size;
    return 0;
}
