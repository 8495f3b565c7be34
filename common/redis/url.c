#include "common/redis/url.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <strings.h>

#include "common/base/text.h"

enum { DEFAULT_PORT = 6379, SENTINEL_PORT = 26379, SENTINELS_MAX = 16, PORT_MAX = 65535 };

static int refuse(Error *error, const char *cause) {
    return error_set(error, -EINVAL,
                     "the Redis URL %s; write redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], with "
                     "rediss:// for TLS",
                     cause);
}

/* Ends `text` at the first `mark`, and returns what follows it, or NULL. */
static char *cut(char *text, char mark) {
    char *found = strchr(text, mark);
    if (!found)
        return NULL;
    *found = '\0';
    return found + 1;
}

/* In place. A % that starts no escape stands for itself. Empty text becomes NULL. */
static const char *unescape(char *text) {
    char *out = text;
    for (const char *in = text; *in; in++) {
        if (in[0] == '%' && isxdigit((unsigned char)in[1]) && isxdigit((unsigned char)in[2])) {
            *out++ = (char)strtol((char[]){in[1], in[2], '\0'}, NULL, 16);
            in += 2;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return *text ? text : NULL;
}

static bool parse_number(const char *text, long max, int *number) {
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (!isdigit((unsigned char)*text) || *end || value > max)
        return false;
    *number = (int)value;
    return true;
}

static int parse_options(char *options, RedisUrl *url, RedisUrl *sentinel, Error *error) {
    for (char *name = options, *next = NULL; name && *name; name = next) {
        next = cut(name, '&');
        char *value = cut(name, '=');
        if (!value)
            return refuse(error, "has an option with no value");
        if (text_equal(name, "ssl_ca_certs"))
            url->ca_file = unescape(value);
        else if (text_equal(name, "ssl_certfile"))
            url->certificate_file = unescape(value);
        else if (text_equal(name, "ssl_keyfile"))
            url->key_file = unescape(value);
        else if (sentinel && text_equal(name, "sentinel_username"))
            sentinel->user = unescape(value);
        else if (sentinel && text_equal(name, "sentinel_password"))
            sentinel->password = unescape(value);
        else if (!text_equal(name, "db"))
            return refuse(
                error,
                "takes only db, ssl_ca_certs, ssl_certfile and ssl_keyfile, and with sentinels "
                "sentinel_username and sentinel_password");
        else if (!parse_number(value, INT_MAX, &url->database))
            return refuse(error, "has a database that is not a number");
    }
    if (!url->tls && (url->ca_file || url->certificate_file || url->key_file))
        return refuse(error, "has TLS options but does not ask for TLS");
    return 0;
}

static int parse_address(char *address, Arena *arena, RedisUrl *url, Error *error) {
    const char *database = cut(address, '/');
    if (database && *database && !parse_number(database, INT_MAX, &url->database))
        return refuse(error, "has a database that is not a number");

    bool bracketed = *address == '[';
    char *rest = bracketed ? cut(address, ']') : address;
    if (!rest || (bracketed && *rest && *rest != ':'))
        return refuse(error, "has a malformed IPv6 address");
    const char *port = cut(rest, ':');
    if (port && (!parse_number(port, PORT_MAX, &url->port) || url->port == 0))
        return refuse(error, "has a port that is not a number from 1 to 65535");

    url->host = bracketed ? address + 1 : address;
    if (!*url->host)
        return refuse(error, "has no host");
    url->name = arena_printf(arena, bracketed ? "[%s]:%d" : "%s:%d", url->host, url->port);
    return 0;
}

static int parse_sentinels(char *addresses, RedisUrl login, Arena *arena, RedisUrl *url,
                           Error *error) {
    char *primary = cut(addresses, '/');
    const char *database = primary ? cut(primary, '/') : NULL;
    if (!primary || !(url->primary = unescape(primary)))
        return refuse(error, "needs the primary's name after its sentinels, as in /mymaster");
    if (database && *database && !parse_number(database, INT_MAX, &url->database))
        return refuse(error, "has a database that is not a number");
    url->name = arena_printf(arena, "%s/%s", addresses, url->primary);
    while (addresses) {
        if (url->sentinels.count == SENTINELS_MAX)
            return refuse(error, "has more than 16 sentinels");
        RedisUrl *sentinel = LIST_ADD(arena, &url->sentinels);
        *sentinel = (RedisUrl){
            .port = SENTINEL_PORT, .user = login.user, .password = login.password, .tls = url->tls};
        int r = parse_address(strsep(&addresses, ","), arena, sentinel, error);
        if (r < 0)
            return r;
    }
    return 0;
}

/* Reads the login, if there is one, and returns what follows it. */
static char *parse_login(char *text, RedisUrl *url) {
    /* The last @, since people paste passwords without escaping them. */
    char *at = strrchr(text, '@');
    if (!at)
        return text;
    *at = '\0';
    char *password = cut(text, ':');
    /* One word alone is the password, as it is for redis-cli. */
    url->user = password ? unescape(text) : NULL;
    url->password = unescape(password ? password : text);
    return at + 1;
}

int redis_url_parse(const char *text, Arena *arena, RedisUrl *url, Error *error) {
    char *rest = (char *)arena_text(arena, text);
    const char *scheme = "redis";
    char *scheme_end = strstr(rest, "://");
    if (scheme_end) {
        *scheme_end = '\0';
        scheme = rest;
        rest = scheme_end + 3;
    }
    const char *variant = scheme_end ? cut((char *)scheme, '+') : NULL;
    RedisUrl parsed = {.port = DEFAULT_PORT, .tls = strcasecmp(scheme, "rediss") == 0}, login = {0};
    bool local = strcasecmp(scheme, "unix") == 0;
    if (variant && (local || strcasecmp(variant, "sentinel") != 0))
        return refuse(error, "has an unknown scheme");
    if (!local && !parsed.tls && strcasecmp(scheme, "redis") != 0)
        return refuse(error, "has an unknown scheme");

    rest = parse_login(rest, &parsed);
    int r = parse_options(cut(rest, '?'), &parsed, variant ? &login : NULL, error);
    if (r < 0)
        return r;
    if (local && *rest != '/')
        return refuse(error, "needs an absolute path after unix://");
    if (local)
        parsed.name = parsed.socket_path = unescape(rest);
    else if (variant)
        r = parse_sentinels(rest, login, arena, &parsed, error);
    else
        r = parse_address(rest, arena, &parsed, error);
    if (r == 0)
        *url = parsed;
    return r;
}
