#include "producer-cli/client/batch/id_table.h"

#include <string.h>

#include "common/base/digest.h"

enum { FIRST_CAPACITY = 1024, WORD_DIGITS = 8 };

static IdEntry entry_for(const char *id) {
    Sha256 hash = sha256_of(bytes_of(id));
    IdEntry entry = {.state = ID_NEW};
    for (size_t i = 0; i < COUNT_OF(entry.key) * WORD_DIGITS; i++) {
        uint32_t digit =
            (uint32_t)(hash.hex[i] <= '9' ? hash.hex[i] - '0' : hash.hex[i] - 'a' + 10);
        entry.key[i / WORD_DIGITS] = entry.key[i / WORD_DIGITS] << 4 | digit;
    }
    return entry;
}

/* The slot that has the key, or else the free one where it belongs. */
static IdEntry *slot_for(const IdTable *table, const IdEntry *wanted) {
    for (size_t i = wanted->key[0];; i++) {
        IdEntry *slot = &table->slots[i & (table->capacity - 1)];
        if (slot->state == ID_FREE || memcmp(slot->key, wanted->key, sizeof slot->key) == 0)
            return slot;
    }
}

static void grow(IdTable *table) {
    IdTable old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : FIRST_CAPACITY;
    table->slots = xcalloc(table->capacity, sizeof *table->slots);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.slots[i].state != ID_FREE)
            *slot_for(table, &old.slots[i]) = old.slots[i];
    free(old.slots);
}

IdEntry *id_table_add(IdTable *table, const char *id, bool *added) {
    if (table->count >= table->capacity / 4 * 3)
        grow(table);
    IdEntry wanted = entry_for(id);
    IdEntry *slot = slot_for(table, &wanted);
    bool is_new = slot->state == ID_FREE;
    if (is_new) {
        *slot = wanted;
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
    IdEntry *slot = slot_for(table, &wanted);
    return slot->state == ID_FREE ? NULL : slot;
}

void id_table_clear(IdTable *table) {
    free(table->slots);
    *table = (IdTable){0};
}

uint64_t id_mark_of(const char *text) {
    IdEntry entry = entry_for(text ? text : "");
    return (uint64_t)entry.key[0] << 32 | entry.key[1];
}
