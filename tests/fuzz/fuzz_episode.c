/* What an episode parses: a caller's call and archive, a journal, and its server's frames and
 * files. */
#include <assert.h>
#include <fcntl.h>
#include <sys/mman.h>

#include "common/base/io.h"
#include "worker/run/episode/link.h"
#include "worker/run/episode/transfer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void parse_as_json(Bytes bytes) {
    AUTO(arena_clear) Arena arena = {0};
    call_records_take_line(&(CallRecords){0}, bytes, &arena);
    json_auto_t *json = json_loadb(bytes.data, bytes.size, JSON_ALLOW_NUL, NULL);
    CallRecord record = {0};
    if (!json || call_from_json(json, &arena, &record.call, &(Error){0}) < 0)
        return;
    AUTO(free) char *line = call_record_line(&record, 0);
    CallRecords records = {0};
    call_records_take_line(&records, bytes_of(line), &arena);
    assert(records.count == 1);
}

static void parse_as_frames(Bytes bytes) {
    ServeLink link = {-1};
    buffer_append(&link.in, bytes.data, bytes.size);
    ServeFrame frame;
    for (Bytes body; link_next(&link, &frame, &body) > 0;)
        assert(frame.slot < SERVE_SLOTS && body.data + body.size <= link.in.data + link.in.size);
    link_clear(&link);
}

static void parse_as_folder(Bytes bytes) {
    AUTO(close) int null = open("/dev/null", O_WRONLY | O_CLOEXEC);
    AUTO(close) int tar = memfd_create("tar", MFD_CLOEXEC);
    AUTO(hasher_free) Hasher *hasher = hasher_new();
    json_auto_t *skipped = json_array();
    Pair secret = {"KEY", "abc"};
    transfer_to_tar(bytes, (Pairs){&secret, 1}, null, (TransferReport){skipped, hasher},
                    &(Error){0});
    if (fd_write_all(tar, bytes) == 0 && lseek(tar, 0, SEEK_SET) == 0)
        transfer_from_tar(tar, null, &(Error){0});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes bytes = {(const char *)data, size};
    parse_as_json(bytes);
    parse_as_frames(bytes);
    parse_as_folder(bytes);
    return 0;
}
