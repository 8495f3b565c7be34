#include "common/store/image/additions.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/digest.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/tree.h"

enum { SAMPLE_BYTES = 4096 }; /* A program's build id is within these. */

/* Debian's lib/python3 belongs to its package manager, and npm bundles its dependencies. */
#define PYTHON "lib?(64)/python3.*/*-packages"
#define NODE "lib/node_modules"

/* Each is a pattern for fnmatch, in two parts. */
static const struct AdditionPlace {
    const char *folder;
    const char *files;
    bool is_read_whole;
} places[] = {
    {"", "*"},
    {"*", "*"},
    {PYTHON, "!(__pycache__)"},
    {PYTHON, "*.dist-info/RECORD", true},
    {NODE, "*/@(package.json|*.?([cm])js)", true},
    {NODE, "!(npm)/node_modules/*/package.json", true},
};

/* Where pip and npm may have been set up. Only /usr/local also gets the first places. */
enum { FIRST_INSTALLER_PLACE = 2 };
static const char *const prefixes[] = {"usr/local", "usr", "usr/local/*"};

typedef struct AdditionWalk {
    Additions *additions;
    size_t root_length;
    const char *files; /* Where that part starts in the pattern. */
    bool is_read_whole;
} AdditionWalk;

FolderStamp folder_stamp(const char *path) {
    struct stat status = {0};
    stat(path, &status);
    return (FolderStamp){path, status.st_ctim.tv_sec * 1000000 + status.st_ctim.tv_nsec / 1000};
}

static Sha256 hash_content(const AdditionWalk *walk, const char *path, mode_t mode) {
    char sample[SAMPLE_BYTES];
    ssize_t size = S_ISLNK(mode) ? readlink(path, sample, sizeof sample) : 0;
    AUTO(close)
    int fd = S_ISREG(mode) && mode & S_IROTH ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    Sha256 whole;
    if (fd >= 0 && walk->is_read_whole && sha256_of_fd(fd, &whole, NULL) == 0)
        return whole;
    if (fd >= 0)
        size = read(fd, sample, sizeof sample);
    return sha256_of((Bytes){sample, size > 0 ? (size_t)size : 0});
}

static void add_line(const AdditionWalk *walk, const char *path, const struct stat *status) {
    buffer_printf(&walk->additions->list, "%s %o %lld %s\n", path + walk->root_length,
                  status->st_mode, S_ISREG(status->st_mode) ? (long long)status->st_size : 0,
                  hash_content(walk, path, status->st_mode).hex);
}

static void watch(Additions *additions, const char *folder) {
    FOR_EACH (stamp, additions->folders)
        if (text_equal(stamp->path, folder))
            return;
    *LIST_ADD(&additions->arena, &additions->folders) =
        folder_stamp(arena_text(&additions->arena, folder));
}

static Strings names_in(const char *folder, const char *pattern, Arena *arena) {
    Strings names = {0};
    if (!strpbrk(pattern, "*(")) {
        *LIST_ADD(arena, &names) = pattern;
        return names;
    }
    AUTO(close) int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0)
        tree_list(fd, SIZE_MAX, arena, &names);
    return names;
}

/* `folder` ends with a slash. */
static void follow(const AdditionWalk *walk, const char *folder, const char *pattern) {
    AUTO(arena_clear) Arena arena = {0};
    pattern += *pattern == '/';
    const char *rest = strchrnul(pattern, '/');
    const char *part = arena_bytes(&arena, (Bytes){pattern, (size_t)(rest - pattern)}).data;
    if (pattern <= walk->files)
        watch(walk->additions, folder);
    Strings names = names_in(folder, part, &arena);
    FOR_EACH (name, names) {
        if (fnmatch(part, *name, FNM_EXTMATCH) != 0)
            continue;
        const char *path = arena_printf(&arena, "%s%s", folder, *name);
        struct stat status;
        if (lstat(path, &status) < 0)
            continue;
        bool is_npm_scope = **name == '@' && text_ends_with(folder, "/node_modules/");
        if (!*rest)
            add_line(walk, path, &status);
        else if (S_ISDIR(status.st_mode) && status.st_mode & S_IROTH && status.st_mode & S_IXOTH)
            follow(walk, arena_printf(&arena, "%s/", path), is_npm_scope ? pattern : rest);
    }
}

void additions_read(Additions *additions, const char *root) {
    Arena *arena = &additions->arena;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        for (size_t k = i == 0 ? 0 : FIRST_INSTALLER_PLACE; k < COUNT_OF(places); k++) {
            const struct AdditionPlace *place = &places[k];
            const char *pattern = arena_printf(arena, "%s/%s%s%s", prefixes[i], place->folder,
                                               *place->folder ? "/" : "", place->files);
            AdditionWalk walk = {additions, strlen(root),
                                 strchr(pattern, '\0') - strlen(place->files),
                                 place->is_read_whole};
            follow(&walk, arena_printf(arena, "%s/", root), pattern);
        }
}

void additions_clear(Additions *additions) {
    buffer_clear(&additions->list);
    arena_clear(&additions->arena);
    *additions = (Additions){0};
}
