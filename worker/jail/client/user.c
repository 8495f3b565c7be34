#include "worker/jail/client/user.h"

#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdint.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "common/base/scope.h"

/* Returns what follows the id, or NULL. */
static const char *parse_id(const char *text, unsigned *id) {
    if (!text || *text < '0' || *text > '9')
        return NULL;
    char *end;
    unsigned long value = strtoul(text, &end, 10);
    *id = (unsigned)value;
    return value < UINT_MAX ? end : NULL;
}

int jail_user_find(const char *name, JailUser *user, Error *error) {
    JailUser found = {0};
    const char *rest = parse_id(name, &found.uid);
    const struct passwd *entry = rest && !*rest ? getpwuid(found.uid) : getpwnam(name);
    found.gid = found.uid;
    if (entry)
        found = (JailUser){entry->pw_uid, entry->pw_gid};
    else if (rest && *rest == ':')
        rest = parse_id(rest + 1, &found.gid);
    if (!entry && (!rest || *rest))
        return error_set(error, -ENOENT, "there is no user \"%s\": create it, or give UID:GID",
                         name);
    *user = found;
    return 0;
}

JailUser jail_user_of_caller(void) {
    JailUser caller;
    if (geteuid() == 0 && parse_id(getenv("SUDO_UID"), &caller.uid) &&
        parse_id(getenv("SUDO_GID"), &caller.gid))
        return caller;
    return (JailUser){getuid(), getgid()};
}

static int make_state_dir(const char *path, JailUser user, Error *error) {
    char parent[PATH_MAX];
    for (const char *slash = strchr(path + 1, '/'); slash && slash - path < PATH_MAX;
         slash = strchr(slash + 1, '/')) {
        *(char *)mempcpy(parent, path, (size_t)(slash - path)) = '\0';
        mkdir(parent, 0755);
    }
    if (mkdir(path, 0755) < 0 ? errno != EEXIST : lchown(path, user.uid, user.gid) < 0)
        return error_errno(error, "cannot make the state folder %s", path);
    return 0;
}

static int keep_capabilities(uint32_t kept) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];
    if (syscall(SYS_capget, &header, sets) < 0)
        return -1;
    kept &= sets[0].permitted;
    memset(sets, 0, sizeof sets);
    sets[0].effective = sets[0].permitted = kept;
    return (int)syscall(SYS_capset, &header, sets);
}

int jail_user_become(JailUser user, const char *state_dir, Error *error) {
    int result = state_dir && *state_dir ? make_state_dir(state_dir, user, error) : 0;
    if (result < 0)
        return result;
    for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++) {
    }
    const struct passwd *entry = getpwuid(user.uid);
    const uint32_t file_access = 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER | 1U << CAP_CHOWN;
    if ((entry ? initgroups(entry->pw_name, user.gid) : setgroups(0, NULL)) < 0 ||
        setresgid(user.gid, user.gid, user.gid) < 0 ||
        setresuid(user.uid, user.uid, user.uid) < 0 ||
        keep_capabilities(user.uid == 0 ? file_access : 0) < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 || prctl(PR_SET_DUMPABLE, 0) < 0)
        return error_errno(error, "cannot become user %u", user.uid);
    return 0;
}
