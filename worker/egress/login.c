#include "worker/egress/login.h"

#include <event2/http.h>
#include <string.h>

#include "common/base/text.h"
#include "worker/egress/http.h"

#define PATH_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789/._-~@+!=,: "

bool login_is_for(const IndexLogin *login, const Host *host) {
    return login->host.port && login->host.port == host->port &&
           text_equal(login->host.name, host->name);
}

static bool is_page(const char *name) {
    if (*name == '@' && strchr(name, '/')) /* An npm scope. */
        name = strchr(name, '/') + 1;
    size_t length = strcspn(name, "/");
    return length > 0 && (!name[length] || !name[length + 1]);
}

static bool is_file(const char *path) {
    static const char *const endings[] = {".whl",     ".metadata", ".tgz", ".tar.gz",
                                          ".tar.bz2", ".tar.xz",   ".tar", ".zip"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (text_ends_with(path, endings[i]))
            return true;
    return text_starts_with(path, "/download/@"); /* GitHub's files have no ending. */
}

/* Artifactory answers .../npm/REPOSITORY/auth/ANYTHING with the caller's own login. */
static bool may_echo_login(const char *path) {
    const char *name = strrchr(path, '/');
    return strcasestr(path, "/npm/") && name - path >= 5 && strncasecmp(name - 5, "/auth", 5) == 0;
}

/* A path that a server could read in another way than this does is refused. */
static bool reads_a_package(const IndexLogin *login, Bytes target) {
    AUTO(free) char *encoded = xasprintf("%.*s", (int)target.size, target.data);
    encoded[strcspn(encoded, "?")] = '\0';
    size_t size = 0;
    AUTO(free) char *path = evhttp_uridecode(encoded, false, &size);
    if (!path || *path != '/' || strspn(path, PATH_CHARACTERS) != size || strstr(path, "/.") ||
        strstr(path, "//") || may_echo_login(path))
        return false;
    return is_file(path) ||
           (text_starts_with(path, login->path) && is_page(path + strlen(login->path)));
}

/* Copies each line of `lines` that starts, or else each that does not start, with one of `names`.
 */
static void copy_lines(const char *lines, const char *const *names, bool is_wanted, Buffer *out) {
    for (const char *end; (end = strchr(lines, '\n')); lines = end + 1) {
        const char *const *name = names;
        while (*name && strncasecmp(lines, *name, strlen(*name)) != 0)
            name++;
        if ((*name != NULL) == is_wanted)
            buffer_append(out, lines, (size_t)(end - lines) + 1);
    }
}

bool login_add(const IndexLogin *login, Buffer *head) {
    static const char *const kept[] = {
        "GET ", "HEAD ", "accept:", "accept-encoding:", "user-agent:", "range:", NULL};
    if (!text_starts_with(head->data, "GET ") && !text_starts_with(head->data, "HEAD "))
        return false;
    const char *target = strchr(head->data, ' ') + 1;
    if (!reads_a_package(login, (Bytes){target, strcspn(target, " ")}))
        return false;
    char host[HOST_TEXT_SIZE];
    host_format(&login->host, login->is_https ? HTTPS_PORT : HTTP_PORT, host);
    Buffer out = {0};
    copy_lines(head->data, kept, true, &out);
    buffer_printf(&out, "Host: %s\r\nAuthorization: %s\r\nConnection: close\r\n\r\n", host,
                  login->authorization);
    buffer_clear(head);
    *head = out;
    return true;
}

void login_drop_cookies(Buffer *head) {
    Buffer out = {0};
    copy_lines(head->data ?: "", (const char *const[]){"set-cookie", NULL}, false, &out);
    buffer_clear(head);
    *head = out;
}
