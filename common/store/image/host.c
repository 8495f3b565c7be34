#include "common/store/image/host.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"

#define MAX_DATABASE_BYTES (256 * MIB)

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

static Sha256 hash_database(size_t which) {
    AUTO(buffer_clear) Buffer text = {0};
    AUTO(buffer_clear) Buffer list = {0};
    if (which < COUNT_OF(databases))
        file_read(AT_FDCWD, databases[which], MAX_DATABASE_BYTES, &text);
    if (which > 0)
        return sha256_of(buffer_bytes(&text));
    dpkg_list_installed(text.data ?: "", &list);
    return sha256_of(buffer_bytes(&list));
}

Sha256 host_packages_sha256(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static struct timespec known_change;
    static Sha256 known;

    struct stat status = {0};
    size_t which = 0;
    while (which < COUNT_OF(databases) && stat(databases[which], &status) < 0)
        which++;
    pthread_mutex_lock(&mutex);
    if (!known.hex[0] || status.st_ctim.tv_sec != known_change.tv_sec ||
        status.st_ctim.tv_nsec != known_change.tv_nsec) {
        known = hash_database(which);
        known_change = status.st_ctim;
    }
    Sha256 sha256 = known;
    pthread_mutex_unlock(&mutex);
    return sha256;
}
