#include "worker/jail/client/plan.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#include "worker/jail/protocol/plan.h"
#include "worker/jail/protocol/protocol.h"

static bool is_digest(Bytes text) {
    char digest[JAIL_DIGEST_SIZE] = "";
    if (text.size == sizeof digest - 1)
        memcpy(digest, text.data, text.size);
    return jail_digest_is_valid(digest);
}

static int check(const JailCommand *command, JailFiles files, Error *error) {
    if (command->argv.count + command->env.count > JAIL_STRINGS_MAX)
        return error_set(error, -E2BIG, "there are over %d arguments", JAIL_STRINGS_MAX);
    if (files.count > JAIL_FILES_MAX)
        return error_set(error, -E2BIG, "there are over %d files", JAIL_FILES_MAX);
    FOR_EACH (file, files) {
        if (!jail_path_is_valid(file->path))
            return error_set(error, -EINVAL, "\"%.200s\" is not a usable path", file->path);
        if (file->kind == JAIL_FILE_BLOB && !is_digest(file->content))
            return error_set(error, -EINVAL, "\"%.200s\" has a malformed digest", file->path);
    }
    return 0;
}

static void write_string(FILE *out, const char *text) {
    fwrite(text, 1, strlen(text) + 1, out);
}

static void write_file(FILE *out, const JailFile *file) {
    bool is_folder = file->kind == JAIL_FILE_FOLDER;
    JailPlanFile record = {
        .size = file->content.size,
        .mtime_ns = file->mtime_ns,
        .kind = file->kind,
        .mode = file->executable || is_folder ? 0755 : 0644,
        .writable = file->writable || is_folder || file->kind == JAIL_FILE_SYMLINK,
    };
    if (record.writable && file->mode)
        record.mode = file->mode & 0777;
    fwrite(&record, sizeof record, 1, out);
    write_string(out, file->path);
    if (file->content.size)
        fwrite(file->content.data, 1, file->content.size, out);
    fputc('\0', out);
}

int jail_plan_write(const JailCommand *command, JailFiles files, Error *error) {
    static const JailCommand none;
    command = command ?: &none;
    int result = check(command, files, error);
    if (result < 0)
        return result;
    AUTO(close) int fd = memfd_create("plan", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    FILE *out = fd < 0 ? NULL : fdopen(fcntl(fd, F_DUPFD_CLOEXEC, 0), "w");
    if (!out)
        return error_errno(error, "cannot describe the job to its jail");

    JailPlanHeader header = {(uint32_t)command->argv.count, (uint32_t)command->env.count,
                             (uint32_t)files.count};
    fwrite(&header, sizeof header, 1, out);
    FOR_EACH (argument, command->argv)
        write_string(out, *argument);
    FOR_EACH (variable, command->env)
        write_string(out, *variable);
    FOR_EACH (file, files)
        write_file(out, file);

    bool failed = ferror(out);
    if (fclose(out) != 0 || failed ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return error_errno(error, "cannot describe the job to its jail");
    return fd_take(&fd);
}
