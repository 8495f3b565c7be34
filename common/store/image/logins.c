#include "common/store/image/logins.h"

#include <fcntl.h>
#include <jansson.h>
#include <openssl/evp.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/store/image/helpers.h"

enum { MAX_FILE_BYTES = 1 << 20 };

#define HUB "docker.io"
#define HUB_IN_DOCKER "https://index.docker.io/v1/"

static const char *variable_or(const char *name, const char *otherwise) {
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static const char *registry_of(const char *reference, Arena *arena) {
    const char *host = arena_bytes(arena, (Bytes){reference, strcspn(reference, "/")}).data;
    return strchr(reference, '/') && (strpbrk(host, ".:") || text_equal(host, "localhost")) ? host
                                                                                            : HUB;
}

/* An entry for "auths", or NULL. */
static json_t *ask_helper(const char *helper, const char *server, Arena *arena) {
    AUTO(buffer_clear) Buffer output = {0};
    Error error = {"its answer holds no login"};
    int code = helper_ask_login(helper, server, &output, &error);
    const char *answer = code == 0 && output.data ? strchr(output.data, '{') : NULL;
    json_auto_t *json = answer ? json_loads(answer, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    const char *user = NULL, *secret = NULL;
    if (json_unpack(json, "{s:s, s:s}", "Username", &user, "Secret", &secret) < 0) {
        log_warning("docker-credential-%s gave no login for %s: %s", helper, server, error.text);
        return NULL;
    }
    bool is_token = text_equal(user, "<token>");
    Bytes login = bytes_of(arena_printf(arena, "%s:%s", user, is_token ? "" : secret));
    uint8_t *encoded = arena_alloc(arena, login.size / 3 + 2, 4);
    EVP_EncodeBlock(encoded, (const uint8_t *)login.data, (int)login.size);
    return json_pack("{s:s, s:s*}", "auth", encoded, "identitytoken", is_token ? secret : NULL);
}

static void replace_helpers(json_t *file, const char *registry, Arena *arena) {
    const json_t *helpers = json_object_get(file, "credHelpers");
    json_t *logins = json_object_get(file, "auths");
    const char *server =
        text_equal(registry, HUB) && !json_object_get(helpers, HUB) ? HUB_IN_DOCKER : registry;
    const json_t *helper = json_object_get(helpers, server);
    if (!helper && json_object_get(logins, server))
        helper = json_object_get(file, "credsStore");
    json_t *login =
        json_string_length(helper) ? ask_helper(json_string_value(helper), server, arena) : NULL;
    if (login)
        json_object_set_new(file, "auths", json_pack("{s:o}", registry, login));
    json_object_del(file, "credHelpers");
}

static int copy_file(int home_fd, Pair place, const char *registry, Arena *arena, Error *error) {
    AUTO(buffer_clear) Buffer text = {0};
    if (file_read(AT_FDCWD, place.value, MAX_FILE_BYTES, &text) < 0 || text.size == 0)
        return 0;
    json_error_t problem;
    json_auto_t *file = json_loads(text.data, 0, &problem);
    if (!json_is_object(file)) { /* The parser's own words could quote a password. */
        log_warning("ignoring the logins in %s: line %d is not JSON", place.value, problem.line);
        return 0;
    }
    replace_helpers(file, registry, arena);
    for (const char *slash = place.name; (slash = strchr(slash, '/')); slash++) {
        const char *folder =
            arena_bytes(arena, (Bytes){place.name, (size_t)(slash - place.name)}).data;
        if (mkdirat(home_fd, folder, 0755) < 0 || fchmodat(home_fd, folder, 0755, 0) < 0)
            return error_errno(error, "cannot prepare to pull");
    }
    AUTO(free) char *copy = json_dumps(file, JSON_COMPACT);
    errno = -file_replace(home_fd, place.name, 0644, bytes_of(copy));
    if (errno || fchmodat(home_fd, place.name, 0644, 0) < 0) /* Whatever the umask. */
        return error_errno(error, "cannot prepare to pull");
    return 0;
}

int logins_copy(int home_fd, const char *reference, Error *error) {
    AUTO(arena_clear) Arena memory = {0};
    Arena *arena = &memory;
    const struct passwd *user = getpwuid(geteuid());
    const char *home = variable_or("HOME", user ? user->pw_dir : "/");
    const char *runtime = variable_or("XDG_RUNTIME_DIR", NULL);
    const char *primary = runtime ? arena_printf(arena, "%s/containers/auth.json", runtime)
                                  : arena_printf(arena, "/run/containers/%u/auth.json", geteuid());
    const char *config = variable_or("XDG_CONFIG_HOME", arena_printf(arena, "%s/.config", home));
    const char *docker = variable_or("DOCKER_CONFIG", arena_printf(arena, "%s/.docker", home));
    const Pair places[] = {
        {"containers/auth.json", variable_or("REGISTRY_AUTH_FILE", primary)},
        {".config/containers/auth.json", arena_printf(arena, "%s/containers/auth.json", config)},
        {".docker/config.json", arena_printf(arena, "%s/config.json", docker)},
        {".dockercfg", arena_printf(arena, "%s/.dockercfg", home)},
    };
    int code = 0;
    for (size_t i = 0; code == 0 && i < COUNT_OF(places); i++)
        code = copy_file(home_fd, places[i], registry_of(reference, arena), arena, error);
    return code;
}
