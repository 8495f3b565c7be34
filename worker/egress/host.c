#include "worker/egress/host.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "common/base/text.h"

enum { LABEL_SIZE_MAX = 63, TEXT_SIZE = HOST_TEXT_SIZE + sizeof "*./128" };

static bool copy_text(Bytes text, char copy[TEXT_SIZE]) {
    if (text.size == 0 || text.size >= TEXT_SIZE || memchr(text.data, 0, text.size))
        return false;
    memcpy(copy, text.data, text.size);
    copy[text.size] = '\0';
    return true;
}

/* A number from 0 to `max` in its one decimal spelling, or -1. */
static int parse_number(const char *text, int max) {
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 5 || text[digits] || (digits > 1 && text[0] == '0'))
        return -1;
    long number = strtol(text, NULL, 10);
    return number <= max ? (int)number : -1;
}

/* Ends `text` at its last `mark` outside brackets, and returns what followed, or NULL. */
static char *cut_suffix(char *text, char mark) {
    char *found = strrchr(text, mark);
    if (!found || strchr(found, ']'))
        return NULL;
    *found = '\0';
    return found + 1;
}

static bool parse_literal(const char *text, Address *address) {
    size_t size = strlen(text);
    if (text[0] != '[')
        return !strchr(text, ':') && address_parse(text, address);
    char inside[TEXT_SIZE];
    return text[size - 1] == ']' && copy_text((Bytes){text + 1, size - 2}, inside) &&
           strchr(inside, ':') && address_parse(inside, address);
}

/* Resolvers read 2130706433, 0x7f.1 and 0177.0.0.1 as addresses, so these are not names. */
static bool is_numeric(const char *label) {
    if (text_starts_with(label, "0x"))
        return label[2 + strspn(label + 2, "0123456789abcdef")] == '\0';
    return label[strspn(label, "0123456789")] == '\0';
}

static bool parse_name(const char *text, char name[HOST_NAME_SIZE]) {
    size_t size = strlen(text) - text_ends_with(text, ".");
    if (size >= HOST_NAME_SIZE)
        return false;
    for (size_t i = 0; i < size; i++)
        name[i] = (char)(isascii(text[i]) ? tolower(text[i]) : '?');
    name[size] = '\0';
    for (const char *label = name;; label += size + 1) {
        size = strspn(label, "abcdefghijklmnopqrstuvwxyz0123456789-_");
        if (size == 0 || size > LABEL_SIZE_MAX || label[0] == '-' || label[size - 1] == '-')
            return false;
        if (label[size] != '.')
            return label[size] == '\0' && !is_numeric(label);
    }
}

bool host_parse(Bytes text, uint16_t default_port, Host *host) {
    char copy[TEXT_SIZE];
    if (!copy_text(text, copy))
        return false;
    const char *port_text = cut_suffix(copy, ':');
    int port = port_text ? parse_number(port_text, UINT16_MAX) : default_port;
    if (port <= 0)
        return false;
    Host parsed = {.port = (uint16_t)port};
    parsed.is_address = parse_literal(copy, &parsed.address);
    if (parsed.is_address)
        address_format(parsed.address, parsed.name);
    else if (!parse_name(copy, parsed.name))
        return false;
    *host = parsed;
    return true;
}

void host_format(const Host *host, uint16_t default_port, char text[HOST_TEXT_SIZE]) {
    int size = snprintf(text, HOST_TEXT_SIZE, strchr(host->name, ':') ? "[%s]" : "%s", host->name);
    if (host->port != default_port)
        snprintf(text + size, HOST_TEXT_SIZE - (size_t)size, ":%u", host->port);
}

static bool parse_rule_port(const char *text, HostRule *rule) {
    if (!text || text_equal(text, "*")) {
        rule->port = text ? RULE_PORTS_ALL : RULE_PORTS_WEB;
        return true;
    }
    rule->port = parse_number(text, UINT16_MAX);
    return rule->port > 0;
}

static bool parse_rule_hosts(char *text, HostRule *rule) {
    const char *bits_text = cut_suffix(text, '/');
    if (parse_literal(text, &rule->range)) {
        int skipped = text[0] == '[' ? 0 : ADDRESS_IPV4_PREFIX_BITS;
        int width = ADDRESS_BITS - skipped;
        int bits = bits_text ? parse_number(bits_text, width) : width;
        rule->kind = RULE_RANGE;
        rule->bits = (unsigned)(skipped + bits);
        return bits >= 0;
    }
    if (bits_text)
        return false;
    if (text_equal(text, "*")) {
        rule->kind = RULE_ANY_HOST;
        return true;
    }
    rule->kind = text_starts_with(text, "*.") ? RULE_SUBDOMAINS : RULE_NAME;
    return parse_name(rule->kind == RULE_SUBDOMAINS ? text + 2 : text, rule->name);
}

static const char *rule_advice(const char *text) {
    if (strstr(text, "://"))
        return "give the host without a scheme or path, as in api.example.com:443";
    if (text[0] == '.')
        return "write subdomains as *.example.org";
    for (const char *c = text; *c; c++)
        if (!isascii(*c))
            return "write an international name in its xn-- form";
    return "write it like api.example.com, *.example.org:8443, 192.0.2.7:80 or [2001:db8::7]:443";
}

int host_rule_parse(const char *text, HostRule *rule, Error *error) {
    char copy[TEXT_SIZE];
    HostRule parsed = {0};
    if (copy_text(bytes_of(text), copy) && parse_rule_port(cut_suffix(copy, ':'), &parsed) &&
        parse_rule_hosts(copy, &parsed)) {
        *rule = parsed;
        return 0;
    }
    AUTO(buffer_clear) Buffer shown = {0};
    text_append_escaped(&shown, (Bytes){text, strnlen(text, TEXT_SIZE)}, "");
    return error_set(error, -EINVAL, "\"%s\" is not a host: %s", buffer_bytes(&shown).data,
                     rule_advice(text));
}

static bool is_subdomain(const char *name, const char *parent) {
    size_t size = strlen(name);
    size_t parent_size = strlen(parent);
    return size > parent_size && name[size - parent_size - 1] == '.' &&
           text_ends_with(name, parent);
}

static bool covers_ports(const HostRule *outer, const HostRule *inner) {
    return outer->port == RULE_PORTS_ALL || outer->port == inner->port ||
           (outer->port == RULE_PORTS_WEB && (inner->port == 80 || inner->port == 443));
}

static bool covers_hosts(const HostRule *outer, const HostRule *inner) {
    switch (outer->kind) {
    case RULE_NAME:
        return inner->kind == RULE_NAME && text_equal(inner->name, outer->name);
    case RULE_SUBDOMAINS:
        return is_subdomain(inner->name, outer->name) ||
               (inner->kind == RULE_SUBDOMAINS && text_equal(inner->name, outer->name));
    case RULE_RANGE:
        return inner->kind == RULE_RANGE && inner->bits >= outer->bits &&
               address_in_range(inner->range, outer->range, outer->bits);
    case RULE_ANY_HOST:
        return true;
    }
    return false;
}

bool host_rule_covers(const HostRule *outer, const HostRule *inner) {
    return covers_hosts(outer, inner) && covers_ports(outer, inner);
}

/* Two sets of hosts are either nested or apart, and so are two sets of ports. */
bool host_rule_overlaps(const HostRule *a, const HostRule *b) {
    return (covers_hosts(a, b) || covers_hosts(b, a)) && (covers_ports(a, b) || covers_ports(b, a));
}

bool host_rule_matches(const HostRule *rule, const Host *host) {
    int port = host->port ?: rule->port;
    HostRule exact = {.kind = RULE_RANGE, port, .range = host->address, ADDRESS_BITS};
    if (!host->is_address) {
        exact.kind = RULE_NAME;
        memcpy(exact.name, host->name, sizeof exact.name);
    }
    return host_rule_covers(rule, &exact);
}

bool host_rule_is_loopback(const HostRule *rule) {
    if (rule->kind == RULE_NAME)
        return text_equal(rule->name, "localhost");
    return rule->kind == RULE_RANGE && rule->bits >= ADDRESS_IPV4_PREFIX_BITS + CHAR_BIT &&
           address_is_loopback(rule->range);
}
