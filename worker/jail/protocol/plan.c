#include "worker/jail/protocol/plan.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/base/scope.h"
#include "worker/jail/protocol/protocol.h"

bool jail_path_is_valid(const char *path) {
    if (strlen(path) >= PATH_MAX)
        return false;
    for (;;) {
        size_t length = strcspn(path, "/");
        if (length > NAME_MAX || (length <= 2 && strspn(path, ".") == length))
            return false;
        if (!path[length])
            return true;
        path += length + 1;
    }
}

static const char *take(JailPlan *plan, uint64_t size) {
    if (size > (uint64_t)(plan->end - plan->next))
        return NULL;
    plan->next += size;
    return plan->next - size;
}

static const char *take_string(JailPlan *plan) {
    return take(plan, strnlen(plan->next, (size_t)(plan->end - plan->next)) + 1);
}

static bool take_strings(JailPlan *plan, char **strings, size_t count) {
    for (size_t i = 0; i < count; i++) {
        strings[i] = (char *)take_string(plan);
        if (!strings[i])
            return false;
    }
    return true;
}

int jail_plan_parse(JailPlan *plan, const char *data, size_t size) {
    JailPlanHeader header;
    if (size < sizeof header)
        return -EBADMSG;
    memcpy(&header, data, sizeof header);
    size_t count = (size_t)header.argv_count + header.env_count;
    if (count > JAIL_STRINGS_MAX || count > size || header.file_count > JAIL_FILES_MAX)
        return -EBADMSG;

    char **strings = calloc(count + 2, sizeof *strings);
    if (!strings)
        return -ENOMEM;
    JailPlan parsed = {
        strings,    strings + header.argv_count + 1, header.file_count, data, data + sizeof header,
        data + size};
    if (!take_strings(&parsed, parsed.argv, header.argv_count) ||
        !take_strings(&parsed, parsed.env, header.env_count)) {
        free(strings);
        return -EBADMSG;
    }
    *plan = parsed;
    return 0;
}

/* Without the seals, the sender could change what has been checked. */
static bool is_sealed(UNUSED int fd) {
#ifdef IN_GVISOR /* It does not show the host's seals. The jail's init has seen them. */
    return true;
#else
    const int needed = F_SEAL_WRITE | F_SEAL_SHRINK;
    int seals = fcntl(fd, F_GET_SEALS);
    return seals >= 0 && (seals & needed) == needed;
#endif
}

int jail_plan_map(JailPlan *plan, int fd) {
    struct stat status;
    if (!is_sealed(fd) || fstat(fd, &status) < 0)
        return -EBADMSG;
    const char *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    return data == MAP_FAILED ? -errno : jail_plan_parse(plan, data, (size_t)status.st_size);
}

void jail_plan_unmap(JailPlan *plan) {
    free(plan->argv);
    munmap((void *)plan->start, (size_t)(plan->end - plan->start));
}

static bool entry_is_valid(const JailPlanEntry *entry) {
    const JailPlanFile *file = &entry->file;
    if (!jail_path_is_valid(entry->path) || file->mode > 0777)
        return false;
    switch (file->kind) {
    case JAIL_FILE_REGULAR:
        return true;
    case JAIL_FILE_BLOB:
        return jail_digest_is_valid(entry->content);
    case JAIL_FILE_FOLDER:
    case JAIL_FILE_SYMLINK:
        return file->writable;
    default:
        return false;
    }
}

int jail_plan_next(JailPlan *plan, JailPlanEntry *entry) {
    if (!plan->files_left)
        return plan->next == plan->end ? 0 : -EBADMSG;
    plan->files_left--;
    const char *file = take(plan, sizeof entry->file);
    if (!file)
        return -EBADMSG;
    memcpy(&entry->file, file, sizeof entry->file);
    entry->path = take_string(plan);
    entry->content = take(plan, entry->file.size);
    const char *nul = take(plan, 1);
    return entry->path && entry->content && nul && !*nul && entry_is_valid(entry) ? 1 : -EBADMSG;
}
