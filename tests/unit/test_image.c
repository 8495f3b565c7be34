/* Image names, sources and the host's package list. */
#include <fcntl.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/store/image/catalog.h"
#include "common/store/image/helpers.h"
#include "common/store/image/host.h"
#include "common/store/image/source.h"
#include "tests/unit/unit.h"

static void names_cannot_leave_their_folder(UNUSED void **state) {
    assert_int_equal(image_check_name("team/python:3.11-slim", NULL), 0);
    const char *bad[] = {"", ".", "../x", "/x", "-x", "a b", "a+b", "a\n", "sha256:ab"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(image_check_name(bad[i], NULL), -EINVAL);
}

static void a_mistyped_path_is_not_a_reference(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    ImageSource source;
    const char *references[] = {"python:3.11",      "registry.example/a/b",
                                "localhost:5000/a", "a@sha256:00",
                                "docker://alpine",  "registry.target.example/a:1"};
    for (size_t i = 0; i < COUNT_OF(references); i++) {
        assert_int_equal(image_source_parse(references[i], &arena, &source, NULL), 0);
        assert_contains(references[i], source.reference);
    }
    const char *typos[] = {"rootfs", "out/rootfs", "app.tar", "app.tar:v1",
                           "./a:b",  "oci:none",   ""};
    for (size_t i = 0; i < COUNT_OF(typos); i++)
        assert_int_equal(image_source_parse(typos[i], &arena, &source, NULL), -ENOENT);

    assert_int_equal(image_source_parse("oci:" SOURCE_DIR ":app:v1", &arena, &source, NULL), 0);
    assert_string_equal(source.path, SOURCE_DIR);
    assert_string_equal(source.tag, "app:v1");
}

static void a_digest_overrides_a_tag(UNUSED void **state) {
    AUTO(arena_clear) Arena arena = {0};
    const Pair cases[] = {
        {"a:1@sha256:00", "a@sha256:00"},
        {"docker://h.example:5000/t/a:v1.tar@sha256:00", "h.example:5000/t/a@sha256:00"},
        {"h.example:5000/a@sha256:00", "h.example:5000/a@sha256:00"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        ImageSource source;
        assert_int_equal(image_source_parse(cases[i].name, &arena, &source, NULL), 0);
        assert_string_equal(source.reference, cases[i].value);
    }
}

static void only_loopback_does_without_tls(UNUSED void **state) {
    assert_true(reference_is_on_loopback("127.0.0.1:5000/a:b"));
    assert_true(reference_is_on_loopback("localhost/a"));
    assert_false(reference_is_on_loopback("localhost:latest"));
    assert_false(reference_is_on_loopback("127.0.0.1.example/a"));
    assert_false(reference_is_on_loopback("192.0.2.1:5000/a"));
}

static void the_list_has_installed_packages_in_order(UNUSED void **state) {
    AUTO(buffer_clear) Buffer list = {0};
    dpkg_list_installed("Package: zsh\nStatus: hold ok installed\nArchitecture: amd64\n"
                        "Version: 5\nDescription: x\n Version: 9\n\n"
                        "Package: gone\nStatus: purge ok not-installed\n\n"
                        "Package: bc\nVersion: 1\nArchitecture: all\nStatus: install ok installed",
                        &list);
    assert_string_equal(list.data, "bc 1 all\nzsh 5 amd64\n");
}

static void write_under(const char *root, const char *name, const char *text) {
    AUTO(free) char *path = xasprintf("%s/%s", root, name);
    AUTO(free) char *folder = xasprintf("%.*s", (int)(strrchr(path, '/') - path), path);
    assert_int_equal(folder_make(folder, 0755), 0);
    assert_int_equal(file_replace(AT_FDCWD, path, 0644, bytes_of(text)), 0);
}

static void a_running_worker_sees_each_install(UNUSED void **state) {
    static const char *const added[] = {
        "var/lib/rpm/rpmdb.sqlite",
        "usr/local/bin/tool",
        "usr/local/lib/python3.11/dist-packages/a.py",
        "usr/local/lib/python3.11/dist-packages/a-1.dist-info/RECORD",
        "usr/lib64/python3.12/site-packages/b-1.dist-info/RECORD",
        "usr/local/conda/lib/python3.12/site-packages/c-1.dist-info/RECORD",
        "usr/lib/node_modules/a/package.json",
        "usr/lib/node_modules/@s/a/package.json",
        "usr/lib/node_modules/@s/b/node_modules/@t/c/package.json",
    };
    char root[] = "/tmp/mayfly-host-XXXXXX";
    umask(022);
    assert_non_null(mkdtemp(root));
    write_under(root, added[0], "0");
    for (size_t i = 0; i < COUNT_OF(added); i++) {
        usleep(20000); /* So that the last survey is trusted, unless a folder changes. */
        Sha256 before = host_sha256(root);
        write_under(root, added[i], "1");
        assert_string_not_equal(host_sha256(root).hex, before.hex);
    }
    Sha256 before = host_sha256(root);
    write_under(root, "usr/local/lib/python3.11/dist-packages/__pycache__/a.pyc", "1");
    write_under(root, "usr/local/bin/tool", "1");
    assert_string_equal(host_sha256(root).hex, before.hex);
    write_under(root, "usr/local/bin/tool", "2");
    assert_string_not_equal(host_sha256(root).hex, before.hex);
    tree_remove(AT_FDCWD, root);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_cannot_leave_their_folder),
        cmocka_unit_test(a_mistyped_path_is_not_a_reference),
        cmocka_unit_test(a_digest_overrides_a_tag),
        cmocka_unit_test(a_running_worker_sees_each_install),
        cmocka_unit_test(only_loopback_does_without_tls),
        cmocka_unit_test(the_list_has_installed_packages_in_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
