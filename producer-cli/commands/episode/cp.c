#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/sendfile.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/tree.h"
#include "producer-cli/client/batch/spool.h"
#include "producer-cli/client/host/caller.h"
#include "producer-cli/client/input/large_data.h"
#include "producer-cli/commands/episode/session.h"

static const Option options[] = {
    LOCAL_EPISODE_OPTION,
    {"user", "NAME", "Whom to act as in the jail", 'u'},
    {0},
};

static const TreeRules rules = {.limit = {CALL_DATA_MAX_BYTES, 1000000}};

typedef struct Copying {
    Call *call;
    EpisodeSession session;
    LargeData large;
    const char *source, *target;
    const char
        *name; /* What the copy is called inside a folder that exists. NULL for "FOLDER/.". */
} Copying;

/* Returns the path in "ID:PATH", or NULL for a path of this machine. */
static const char *split(const char *operand, Arena *arena, const char **id) {
    const char *colon = strchr(operand, ':');
    if (!colon || strchr("/.", *operand))
        return NULL;
    *id = arena_bytes(arena, (Bytes){operand, (size_t)(colon - operand)}).data;
    return colon[1] ? colon + 1 : ".";
}

static json_t *call_on(const Copying *copying, const char *kind, const char *path) {
    return json_pack("{ss ss ss*}", "kind", kind, "path", path, "user",
                     call_value(copying->call, "user"));
}

static int attach(Copying *copying, json_t *request, int fd, Error *error) {
    size_t most =
        copying->large.settings->blob_store ? CALL_INLINE_MAX_BYTES : CALL_STORELESS_MAX_BYTES;
    AUTO(buffer_clear) Buffer data = {0};
    AUTO(buffer_clear) Buffer text = {0};
    lseek(fd, 0, SEEK_SET);
    int r = fd_read_all(fd, most, &data);
    if (r == -EFBIG) {
        Blob blob;
        r = large_data_put_file(&copying->large, fd, &blob, error);
        return r < 0 ? r
                     : json_object_set_new(request, "data", json_pack("{ss}", "blob", blob.digest));
    }
    if (r < 0)
        return error_set(error, r, "%s: %s", copying->source, strerror(-r));
    base64_append(&text, buffer_bytes(&data));
    return json_object_set_new(request, "data",
                               json_pack("{ss}", "base64", buffer_bytes(&text).data));
}

static int copy_in(Copying *copying, Error *error) {
    AUTO(close) int fd = open(copying->source, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(error, "%s", copying->source);
    bool is_folder = S_ISDIR(status.st_mode);
    json_auto_t *request = call_on(copying, is_folder ? "upload" : "write", copying->target);
    AUTO(close) int tar = is_folder ? temporary_file(error) : -1;
    int r = !is_folder ? 0 : tar < 0 ? tar : tree_pack(fd, tar, &rules, error);
    if (!request || json_object_set_new(request, "name",
                                        copying->name ? json_string(copying->name) : json_null()))
        return error_set(error, -EINVAL, "a path is not UTF-8");
    if (r < 0 || (r = attach(copying, request, is_folder ? tar : fd, error)) < 0)
        return r;
    if (!is_folder)
        json_object_set_new(request, "mode", json_integer(status.st_mode & 0777));
    session_ask(&copying->session, json_incref(request));
    return session_check(&copying->session, error);
}

static int fetch(Copying *copying, int fd, Error *error) {
    const json_t *data = json_object_get(copying->session.reply, "data");
    if (json_object_get(data, "blob"))
        return large_data_get(&copying->large, reply_text(data, "blob"), 2 * CALL_DATA_MAX_BYTES,
                              fd, error);
    AUTO(buffer_clear) Buffer bytes = {0};
    base64_decode(&bytes, bytes_of(reply_text(data, "base64")));
    int r = fd_write_all(fd, buffer_bytes(&bytes));
    return r < 0 ? error_set(error, r, "cannot hold the copy: %s", strerror(-r)) : 0;
}

/* An earlier copy may have left a link there, which is not followed. */
static int place_file(int from, const char *path, mode_t mode, Error *error) {
    AUTO(close)
    int fd = caller_open_file(path, O_WRONLY | O_TRUNC | O_NOFOLLOW, mode | S_IRUSR | S_IWUSR);
    if (fd < 0)
        return error_set(error, fd, "%s: %s", path, strerror(-fd));
    ssize_t sent;
    while ((sent = sendfile(fd, from, NULL, GIB)) > 0)
        continue;
    return sent < 0 ? error_errno(error, "%s", path) : 0;
}

static int copy_out(Copying *copying, Error *error) {
    EpisodeSession *session = &copying->session;
    const json_t *reply = session_ask(session, call_on(copying, "read", copying->source));
    bool is_folder = text_equal(reply_text(reply, "errno"), "EISDIR");
    if (is_folder)
        reply = session_ask(session, call_on(copying, "download", copying->source));
    int r = session_check(session, error);
    AUTO(close) int fd = r < 0 ? r : temporary_file(error);
    if (fd < 0 || (r = fetch(copying, fd, error)) < 0)
        return fd < 0 ? fd : r;
    lseek(fd, 0, SEEK_SET);
    struct stat status;
    const char *path = copying->target;
    if (copying->name && stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        path = arena_printf(&copying->call->arena, "%s/%s", path, copying->name);
    if (!is_folder)
        return place_file(fd, path,
                          (mode_t)json_integer_value(json_object_get(reply, "mode")) & 0777, error);
    AUTO(close) int folder = caller_open_folder(path);
    if (folder < 0)
        return error_set(error, folder, "%s: %s", path, strerror(-folder));
    size_t i;
    const json_t *skipped;
    json_array_foreach (json_object_get(reply, "skipped_files"), i, skipped)
        say("did not copy %s: %s", reply_text(skipped, "path"), reply_text(skipped, "reason"));
    return tree_unpack(fd, folder, &rules, &(TreeSize){0}, error);
}

static int copy(Call *call, Error *error) {
    const char *id = NULL, *const *operands = call->operands.items;
    const char *from = split(operands[0], &call->arena, &id),
               *to = split(operands[1], &call->arena, &id);
    if (!from == !to)
        return error_set(error, -EINVAL,
                         "exactly one of the two must be ID:PATH; put ./ before a local path that "
                         "has a colon");
    Copying copying = {call, .large = {call->settings}, from ?: operands[0], to ?: operands[1]};
    copying.name = basename((char *)arena_text(&call->arena, copying.source));
    if (text_equal(copying.name, ".") || text_equal(copying.name, "..") || *copying.name == '/')
        copying.name = NULL;
    session_open(&copying.session, call, NULL, id);
    int r = from ? copy_out(&copying, error) : copy_in(&copying, error);
    session_close(&copying.session);
    large_data_clear(&copying.large);
    return r;
}

const Command command_cp = {
    .name = "cp",
    .operands = "PATH ID:PATH | ID:PATH PATH",
    .summary = "Copy a file or folder into or out of an open episode",
    .details = "If the target is a folder that exists, the copy goes inside it. FOLDER/. stands\n"
               "for what a folder holds. Links that lead out of a folder are not copied out.",
    .example = "mayfly cp repo $box:/scratch\nmayfly cp $box:repo/report.xml .",
    .options = {options},
    .operands_min = 2,
    .operands_max = 2,
    .run = copy,
};
