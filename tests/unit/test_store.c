/* Trees on disk, and the cache folder that holds blobs and layers. */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "common/base/digest.h"
#include "common/base/io.h"
#include "common/store/shelf.h"
#include "common/store/tree.h"
#include "tests/unit/unit.h"

enum { ENTRY_BYTES = 100, THREADS = 16 };

static char top[64];
static int top_fd;
static atomic_int makings;

static int set_up(UNUSED void **state) {
    strcpy(top, "/tmp/mayfly-unit-XXXXXX");
    makings = 0;
    top_fd = mkdtemp(top) ? open(top, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    return top_fd < 0;
}

static int tear_down(UNUSED void **state) {
    fd_close(&top_fd);
    return tree_remove(AT_FDCWD, top);
}

static bool exists(const char *path) {
    return faccessat(top_fd, path, F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

static int new_folder(int dir_fd, const char *name) {
    assert_int_equal(mkdirat(dir_fd, name, 0755), 0);
    return openat(dir_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void make_deep_tree(const char *name, int depth) {
    AUTO(close) int fd = new_folder(top_fd, name);
    for (int i = 0; i < depth; i++) {
        AUTO(close) int above = fd;
        fd = new_folder(above, "0");
    }
}

static void removal_has_no_depth_limit_and_follows_no_link(UNUSED void **state) {
    make_deep_tree("deep", 3000);
    make_deep_tree("kept", 1);
    assert_int_equal(symlinkat("../kept", top_fd, "deep/link"), 0);
    assert_int_equal(tree_remove(top_fd, "deep"), 0);
    assert_false(exists("deep"));
    assert_true(exists("kept/0"));
}

static int copy(const char *from, const char *to, TreeSize limit, TreeSize *used) {
    AUTO(close) int tar_fd = openat(top_fd, ".", O_RDWR | O_TMPFILE | O_CLOEXEC, 0600);
    AUTO(close) int from_fd = openat(top_fd, from, O_PATH | O_CLOEXEC);
    AUTO(close) int to_fd = new_folder(top_fd, to);
    TreeRules rules = {.limit = limit};
    int code = tree_pack(from_fd, tar_fd, &rules, NULL);
    lseek(tar_fd, 0, SEEK_SET);
    return code < 0 ? code : tree_unpack(tar_fd, to_fd, &rules, used, NULL);
}

static void a_copy_keeps_content_and_links_but_no_privilege(UNUSED void **state) {
    AUTO(close) int fd = new_folder(top_fd, "a");
    assert_int_equal(file_replace(fd, "tool\xff", 0700, bytes_of("12345")), 0);
    assert_int_equal(fchmodat(fd, "tool\xff", 04700, 0), 0);
    assert_int_equal(linkat(fd, "tool\xff", fd, "twin", 0), 0);
    assert_int_equal(symlinkat("/", fd, "link"), 0);
    assert_int_equal(mkfifoat(fd, "pipe", 0600), 0);

    TreeSize used = {0};
    assert_int_equal(copy("a", "b", (TreeSize){5, 4}, &used), 0);
    struct stat status;
    assert_int_equal(fstatat(top_fd, "b/tool\xff", &status, 0), 0);
    assert_int_equal(status.st_mode, S_IFREG | 0755);
    assert_int_equal(status.st_nlink, 2);
    assert_int_equal(fstatat(top_fd, "b/link", &status, AT_SYMLINK_NOFOLLOW), 0);
    assert_true(S_ISLNK(status.st_mode));
    assert_false(exists("b/pipe"));
    assert_int_equal(used.bytes, 5);

    assert_int_equal(copy("a", "c", (TreeSize){4, 4}, &used), -EFBIG);
    assert_int_equal(copy("a", "d", (TreeSize){5, 3}, &used), -EFBIG);
    make_deep_tree("deep", TREE_MAX_DEPTH + 1);
    assert_int_equal(copy("deep", "e", (TreeSize){1000, 1000}, &used), -EFBIG);
}

static int make_file(void *context, int dir_fd, const char *name, uint64_t *bytes,
                     UNUSED Error *error) {
    makings++;
    usleep(20000); /* Gives rivals time to arrive, and entries distinct times. */
    *bytes = ENTRY_BYTES;
    int code = file_replace(dir_fd, name, 0644, bytes_of("content"));
    return context ? -ENOMSG : code;
}

static Shelf *open_shelf(void) {
    Shelf *shelf = NULL;
    assert_int_equal(shelf_open(top, "cache", UINT64_C(2) * ENTRY_BYTES, &shelf, NULL), 0);
    return shelf;
}

static Shelf *hold(const char *key) {
    Shelf *shelf = open_shelf();
    ShelfMaker maker = {make_file};
    assert_int_equal(shelf_obtain(shelf, sha256_of(bytes_of(key)).hex, &maker, NULL), 0);
    return shelf;
}

static bool has(const char *key, const char *suffix) {
    AUTO(free)
    char *path = xasprintf("caches/%u/cache/%s%s", geteuid(), sha256_of(bytes_of(key)).hex, suffix);
    return exists(path);
}

static void *use_entry(void *key) {
    shelf_free(hold(key));
    return NULL;
}

static void an_entry_is_made_once(UNUSED void **state) {
    pthread_t threads[THREADS];
    shelf_free(open_shelf());
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, use_entry, "a"), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(makings, 1);
}

static void the_least_recently_used_goes_unless_it_is_held(UNUSED void **state) {
    use_entry("a");
    use_entry("b");
    usleep(20000);
    use_entry("a");
    AUTO(shelf_free) Shelf *held = hold("c");
    assert_true(has("a", "") && has("c", ""));
    assert_false(has("b", "") || has("b", ".used"));
    use_entry("d");
    use_entry("e");
    assert_true(has("c", "") && has("e", ""));
    assert_false(has("a", "") || has("d", ""));
}

static void failures_and_crashes_leave_nothing(UNUSED void **state) {
    AUTO(shelf_free) Shelf *shelf = open_shelf();
    AUTO(free)
    char *leftover =
        xasprintf("caches/%u/cache/%s.part", geteuid(), sha256_of(bytes_of("crash")).hex);
    make_deep_tree(leftover, 2);
    ShelfMaker failing = {make_file, .context = "fail"};
    assert_int_equal(shelf_obtain(shelf, sha256_of(bytes_of("a")).hex, &failing, NULL), -ENOMSG);
    assert_false(has("a", "") || has("a", ".part") || has("crash", ".part"));
    use_entry("a");
    assert_true(has("a", ""));
}

static bool always(UNUSED void *context) {
    return true;
}

static int wait_for_self(void *context, UNUSED int dir_fd, UNUSED const char *name,
                         UNUSED uint64_t *bytes, Error *error) {
    AUTO(shelf_free) Shelf *rival = open_shelf();
    return shelf_obtain(rival, context, &(ShelfMaker){make_file, always}, error);
}

static void waiting_for_another_maker_can_be_cancelled(UNUSED void **state) {
    AUTO(shelf_free) Shelf *shelf = open_shelf();
    Sha256 key = sha256_of(bytes_of("a"));
    ShelfMaker maker = {wait_for_self, .context = key.hex};
    assert_int_equal(shelf_obtain(shelf, key.hex, &maker, NULL), -ECANCELED);
    assert_int_equal(makings, 0);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(removal_has_no_depth_limit_and_follows_no_link),
        IN_FOLDER(a_copy_keeps_content_and_links_but_no_privilege),
        IN_FOLDER(an_entry_is_made_once),
        IN_FOLDER(the_least_recently_used_goes_unless_it_is_held),
        IN_FOLDER(failures_and_crashes_leave_nothing),
        IN_FOLDER(waiting_for_another_maker_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
