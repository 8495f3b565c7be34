#include "common/kafka/frame.h"

#include <endian.h>
#include <string.h>

#include "common/base/text.h"

static const char single_object_marker[] = {(char)0xC3, 0x01};
static const char confluent_marker[] = {0x00};

/* Moves `value` past a marker and the `size` bytes of id after it, if it starts with them. */
static bool take_header(Bytes *value, Bytes marker, void *id, size_t size) {
    if (value->size < marker.size + size || memcmp(value->data, marker.data, marker.size) != 0)
        return false;
    memcpy(id, value->data + marker.size, size);
    *value = (Bytes){value->data + marker.size + size, value->size - marker.size - size};
    return true;
}

Frame frame_parse(Bytes value) {
    uint64_t fingerprint = 0;
    uint32_t id = 0;
    if (take_header(&value, (Bytes){single_object_marker, sizeof single_object_marker},
                    &fingerprint, sizeof fingerprint))
        return (Frame){{FRAMING_SINGLE_OBJECT, le64toh(fingerprint)}, value};
    if (take_header(&value, (Bytes){confluent_marker, sizeof confluent_marker}, &id, sizeof id))
        return (Frame){{FRAMING_CONFLUENT, be32toh(id)}, value};
    return (Frame){{FRAMING_BARE, 0}, value};
}

void frame_append(Buffer *out, SchemaName schema) {
    if (schema.framing == FRAMING_SINGLE_OBJECT) {
        buffer_append(out, single_object_marker, sizeof single_object_marker);
        buffer_append(out, &(uint64_t){htole64(schema.id)}, sizeof(uint64_t));
    } else if (schema.framing == FRAMING_CONFLUENT) {
        buffer_append(out, confluent_marker, sizeof confluent_marker);
        buffer_append(out, &(uint32_t){htobe32((uint32_t)schema.id)}, sizeof(uint32_t));
    }
}

FingerprintKey fingerprint_key(uint64_t fingerprint) {
    FingerprintKey key;
    hex_encode(key.hex, &(uint64_t){htole64(fingerprint)}, sizeof fingerprint);
    return key;
}
