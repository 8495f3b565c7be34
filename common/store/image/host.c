#include "common/store/image/host.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"
#include "common/store/image/additions.h"

#define MAX_DATABASE_BYTES (256 * MIB)

/* A file that is written in place changes no folder, and is noticed only after this long. */
enum { MAX_LIFE_US = 60 * 1000 * 1000 };

typedef struct HostSurvey {
    Additions additions;
    Sha256 sha256;
    int64_t expires_us;
} HostSurvey;

/* The first that exists counts. All but dpkg's are hashed as they are. */
static const char *const databases[] = {
    "/var/lib/dpkg/status",  "/var/lib/rpm/rpmdb.sqlite", "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/lib/apk/db/installed", "/var/log/pacman.log",       "/usr/lib/os-release",
};

static void take_field(const char *line, size_t length, const char *name, Bytes *value) {
    size_t skip = strlen(name);
    if (length >= skip && memcmp(line, name, skip) == 0)
        *value = (Bytes){line + skip, length - skip};
}

static int compare_lines(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void dpkg_list_installed(const char *status_file_text, Buffer *out) {
    AUTO(arena_clear) Arena arena = {0};
    Strings lines = {0};
    for (const char *line = status_file_text; *line; line += strspn(line, "\n")) {
        Bytes name = bytes_of(""), version = name, architecture = name, status = name;
        while (*line && *line != '\n') {
            size_t length = strcspn(line, "\n");
            take_field(line, length, "Package: ", &name);
            take_field(line, length, "Version: ", &version);
            take_field(line, length, "Architecture: ", &architecture);
            take_field(line, length, "Status: ", &status);
            line += length + (line[length] == '\n');
        }
        if (text_ends_with(arena_bytes(&arena, status).data, " installed"))
            *LIST_ADD(&arena, &lines) = arena_printf(&arena, "%.*s %.*s %.*s\n", (int)name.size,
                                                     name.data, (int)version.size, version.data,
                                                     (int)architecture.size, architecture.data);
    }
    if (lines.count > 0)
        qsort(lines.items, lines.count, sizeof *lines.items, compare_lines);
    FOR_EACH (line, lines)
        buffer_append(out, *line, strlen(*line));
}

static void list_packages(const char *database, bool is_dpkg, Buffer *out) {
    AUTO(buffer_clear) Buffer text = {0};
    file_read(AT_FDCWD, database, MAX_DATABASE_BYTES, is_dpkg ? &text : out);
    if (is_dpkg)
        dpkg_list_installed(text.data ?: "", out);
}

static void survey_again(HostSurvey *survey, const char *root) {
    Additions *additions = &survey->additions;
    additions_clear(additions);
    additions_read(additions, root);
    for (size_t i = 0; i < COUNT_OF(databases); i++) {
        FolderStamp stamp =
            folder_stamp(arena_printf(&additions->arena, "%s%s", root, databases[i]));
        if (stamp.changed_us) {
            *LIST_ADD(&additions->arena, &additions->folders) = stamp;
            list_packages(stamp.path, i == 0, &additions->list);
            break;
        }
    }
    survey->sha256 = sha256_of(buffer_bytes(&additions->list));
    buffer_clear(&additions->list);

    /* An install that has just changed a folder may still be writing further down. */
    int64_t life_us = MAX_LIFE_US, now_us = clock_read_us(CLOCK_REALTIME);
    FOR_EACH (stamp, additions->folders)
        if (now_us >= stamp->changed_us && now_us - stamp->changed_us < life_us)
            life_us = now_us - stamp->changed_us;
    survey->expires_us = clock_steady_us() + life_us;
}

static bool is_current(const HostSurvey *survey) {
    FOR_EACH (stamp, survey->additions.folders)
        if (folder_stamp(stamp->path).changed_us != stamp->changed_us)
            return false;
    return clock_steady_us() < survey->expires_us;
}

Sha256 host_sha256(const char *root) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static HostSurvey survey;
    pthread_mutex_lock(&mutex);
    if (!is_current(&survey))
        survey_again(&survey, root);
    Sha256 sha256 = survey.sha256;
    pthread_mutex_unlock(&mutex);
    return sha256;
}
