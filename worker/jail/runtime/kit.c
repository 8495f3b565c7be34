#include "worker/jail/runtime/kit.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>

#include "worker/jail/kernel.h"
#include "worker/jail/must.h"

#define EMBED(name, path)                                                                          \
    __asm__(".pushsection .rodata\n" #name "_start: .incbin \"" path "\"\n" #name "_end:\n"        \
            ".popsection");                                                                        \
    extern const char name##_start[], name##_end[]

EMBED(guest_init, KIT_BUILT "/mayfly-guest");
EMBED(command_server, KIT_BUILT "/mayfly-serve");
EMBED(guest_statx, KIT_BUILT "/mayfly-statx");
EMBED(warm_library, KIT_BUILT "/mayfly-warm");
EMBED(warm_hook, KIT_SOURCE "/sitecustomize.py");
EMBED(warm_shelf, KIT_SOURCE "/shelf.py");
EMBED(hook_python, KIT_SOURCE "/../hooks/sitecustomize.py");
EMBED(hook_node, KIT_SOURCE "/../hooks/node.cjs");
EMBED(call_python, KIT_SOURCE "/../hooks/call.py");
EMBED(call_node, KIT_SOURCE "/../hooks/call.cjs");
EMBED(hook_java, KIT_SOURCE "/../hooks/java-main.awk");
EMBED(check_node, KIT_SOURCE "/../hooks/check.cjs");
EMBED(build_gcc, KIT_SOURCE "/../hooks/build-gcc.sh");
EMBED(build_go, KIT_SOURCE "/../hooks/build-go.sh");
EMBED(build_java, KIT_SOURCE "/../hooks/build-java.sh");
EMBED(go_test, KIT_SOURCE "/../hooks/go-test.sh");
EMBED(hook_stdio, KIT_BUILT "/stdio.o");

static const struct KitHook {
    const char *name, *start, *end;
} hooks[] = {
    {"sitecustomize.py", hook_python_start, hook_python_end},
    {"node.cjs", hook_node_start, hook_node_end},
    {"call.py", call_python_start, call_python_end},
    {"call.cjs", call_node_start, call_node_end},
    {"java-main.awk", hook_java_start, hook_java_end},
    {"check.cjs", check_node_start, check_node_end},
    {"build-gcc.sh", build_gcc_start, build_gcc_end},
    {"build-go.sh", build_go_start, build_go_end},
    {"build-java.sh", build_java_start, build_java_end},
    {"go-test.sh", go_test_start, go_test_end},
    {"serve", command_server_start, command_server_end},
    {"stdio.o", hook_stdio_start, hook_stdio_end},
};

static const struct KitBytes {
    const char *start, *end;
} parts[] = {
    [KIT_GUEST_INIT] = {guest_init_start, guest_init_end},
    [KIT_GUEST_STATX] = {guest_statx_start, guest_statx_end},
    [KIT_WARM_LIBRARY] = {warm_library_start, warm_library_end},
    [KIT_WARM_HOOK] = {warm_hook_start, warm_hook_end},
    [KIT_WARM_SHELF] = {warm_shelf_start, warm_shelf_end},
};

static void add_file(const char *path, const char *data, size_t size) {
    AUTO(close) int fd = must(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0555), "make %s", path);
    must(kernel_write_all(fd, data, size), "write %s", path);
}

void kit_mount(const Filter *filter) {
    must(unshare(CLONE_NEWNS), "make a mount namespace");
    must(mount("kit", KIT, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"), "mount " KIT);
    add_file(KIT_FILTER, (const char *)filter, sizeof *filter);
}

void kit_add_hooks(const char *folder) {
    char path[PATH_MAX];
    for (const struct KitHook *hook = hooks; hook < hooks + COUNT_OF(hooks); hook++)
        add_file(FORMAT(path, "%s/%s", folder, hook->name), hook->start,
                 (size_t)(hook->end - hook->start));
}

void kit_add_text(const char *text, const char *path) {
    add_file(path, text, strlen(text));
}

void kit_add(KitPart part, const char *path) {
    add_file(path, parts[part].start, (size_t)(parts[part].end - parts[part].start));
}
