#include "producer-cli/client/batch/id_table.h"

#include <string.h>

#include "common/base/digest.h"

enum { SHARDS = 64, FIRST_CAPACITY = 8 };

typedef struct IdShard {
    IdEntry *slots;
    size_t capacity;
    size_t count;
} IdShard;

static unsigned digit_value(char digit) {
    return (unsigned)(digit <= '9' ? digit - '0' : digit - 'a' + 10);
}

static IdEntry entry_for(const char *id) {
    Sha256 hash = sha256_of(bytes_of(id));
    IdEntry entry = {.state = ID_NEW};
    for (size_t i = 0; i < sizeof entry.key; i++)
        entry.key[i] =
            (uint8_t)(digit_value(hash.hex[2 * i]) << 4 | digit_value(hash.hex[2 * i + 1]));
    return entry;
}

static uint64_t word_of(const IdEntry *entry) {
    uint64_t word;
    memcpy(&word, entry->key, sizeof word);
    return word;
}

static IdShard *shard_for(const IdTable *table, const IdEntry *wanted) {
    return &table->shards[wanted->key[sizeof wanted->key - 1] % SHARDS];
}

/* The slot that has the key, or else the free one where it belongs. */
static IdEntry *slot_for(const IdShard *shard, const IdEntry *wanted) {
    for (size_t i = word_of(wanted) % shard->capacity;; i = i + 1 < shard->capacity ? i + 1 : 0) {
        IdEntry *slot = &shard->slots[i];
        if (slot->state == ID_FREE || memcmp(slot->key, wanted->key, sizeof slot->key) == 0)
            return slot;
    }
}

static void grow(IdShard *shard) {
    IdShard old = *shard;
    shard->capacity = old.capacity + old.capacity / 4 + FIRST_CAPACITY;
    shard->slots = xcalloc(shard->capacity, sizeof *shard->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].state != ID_FREE)
            *slot_for(shard, &old.slots[i]) = old.slots[i];
    free(old.slots);
}

IdEntry *id_table_add(IdTable *table, const char *id, bool *added) {
    if (!table->shards)
        table->shards = xcalloc(SHARDS, sizeof *table->shards);
    IdEntry wanted = entry_for(id);
    IdShard *shard = shard_for(table, &wanted);
    if (shard->count >= shard->capacity / 8 * 7)
        grow(shard);
    IdEntry *slot = slot_for(shard, &wanted);
    bool is_new = slot->state == ID_FREE;
    if (is_new) {
        *slot = wanted;
        shard->count++;
        table->count++;
    }
    if (added)
        *added = is_new;
    return slot;
}

IdEntry *id_table_find(const IdTable *table, const char *id) {
    if (!id || table->count == 0)
        return NULL;
    IdEntry wanted = entry_for(id);
    const IdShard *shard = shard_for(table, &wanted);
    IdEntry *slot = shard->count ? slot_for(shard, &wanted) : NULL;
    return slot && slot->state != ID_FREE ? slot : NULL;
}

void id_table_clear(IdTable *table) {
    for (size_t i = 0; table->shards && i < SHARDS; i++)
        free(table->shards[i].slots);
    free(table->shards);
    *table = (IdTable){0};
}

uint64_t id_mark_of(const char *text) {
    IdEntry entry = entry_for(text ? text : "");
    return word_of(&entry);
}
