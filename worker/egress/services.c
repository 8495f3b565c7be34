#include "worker/egress/services.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    KAFKA_PORT = 9092,
    REDIS_PORT = 6379,
    SENTINEL_PORT = 26379,
    REFRESH_INTERVAL_MS = 30 * 1000
};

/* `text` is [SCHEME://][USER@]HOST[:PORT][/PATH]. */
static void add_location(ServiceList *list, const char *text, uint16_t default_port) {
    if (strstr(text, "://"))
        text = strstr(text, "://") + strlen("://");
    if (strchr(text, '@'))
        text = strrchr(text, '@') + 1;
    Host host;
    if (!host_parse((Bytes){text, strcspn(text, "/?")}, default_port, &host))
        return;
    pthread_mutex_lock(&list->names_lock);
    bool is_known = false;
    for (size_t i = 0; i < list->name_count; i++)
        is_known |= list->names[i].port == host.port && text_equal(list->names[i].name, host.name);
    if (!is_known && list->name_count < COUNT_OF(list->names))
        list->names[list->name_count++] = host;
    pthread_mutex_unlock(&list->names_lock);
}

static void add_brokers(ServiceList *list, const char *brokers) {
    AUTO(free) char *copy = xstrdup(brokers ? brokers : "");
    char *rest = copy;
    while (rest)
        add_location(list, strsep(&rest, ", "), KAFKA_PORT);
}

static void add_redis(ServiceList *list, const char *url) {
    if (!strcasestr(url, "+sentinel://")) {
        add_location(list, url, REDIS_PORT);
        return;
    }
    const char *hosts =
        strchr(url, '@') ? strrchr(url, '@') + 1 : strstr(url, "://") + strlen("://");
    AUTO(free) char *copy = xasprintf("%.*s", (int)strcspn(hosts, "/?"), hosts);
    for (char *rest = copy; rest;)
        add_location(list, strsep(&rest, ","), SENTINEL_PORT);
}

void service_list_init(ServiceList *list, const Settings *settings) {
    pthread_mutex_init(&list->names_lock, NULL);
    pthread_mutex_init(&list->addresses_lock, NULL);
    add_brokers(list, settings->brokers);
    add_brokers(list, pairs_find(settings->kafka, "bootstrap.servers"));
    if (settings->redis)
        add_redis(list, settings->redis);
}

void service_list_add(ServiceList *list, const char *host, int port) {
    bool needs_brackets = host[0] != '[' && strchr(host, ':');
    AUTO(free) char *text = xasprintf(needs_brackets ? "[%s]:%d" : "%s:%d", host, port);
    add_location(list, text, 0);
}

/* Puts the address last. A full list drops its first, which has gone unseen the longest. */
static void remember(Services *services, const struct sockaddr *socket_address, uint16_t port) {
    ServiceAddress service = {.port = port};
    if (!socket_address || !address_from_socket(socket_address, &service.address))
        return;
    size_t at = 0;
    while (at < services->count &&
           !(services->items[at].port == port &&
             address_in_range(services->items[at].address, service.address, ADDRESS_BITS)))
        at++;
    if (at == COUNT_OF(services->items))
        at = 0;
    if (at < services->count) {
        services->count--;
        memmove(services->items + at, services->items + at + 1,
                (services->count - at) * sizeof service);
    }
    services->items[services->count++] = service;
}

static void remember_interfaces(Services *services) {
    struct ifaddrs *interfaces;
    if (getifaddrs(&interfaces) < 0)
        return;
    for (const struct ifaddrs *item = interfaces; item; item = item->ifa_next)
        remember(services, item->ifa_addr, 0);
    freeifaddrs(interfaces);
}

static void remember_host(Services *services, const Host *host) {
    struct addrinfo *found;
    if (getaddrinfo(host->name, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) != 0)
        return;
    for (const struct addrinfo *item = found; item; item = item->ai_next)
        remember(services, item->ai_addr, host->port);
    freeaddrinfo(found);
}

void service_list_resolve(ServiceList *list, Services *services) {
    pthread_mutex_lock(&list->addresses_lock);
    pthread_mutex_lock(&list->names_lock);
    size_t count = list->name_count; /* The names below it never change. */
    pthread_mutex_unlock(&list->names_lock);

    if (!list->resolved_at_ms || clock_steady_ms() - list->resolved_at_ms > REFRESH_INTERVAL_MS) {
        remember_interfaces(&list->addresses);
        list->resolved_count = 0;
        list->resolved_at_ms = clock_steady_ms();
    }
    while (list->resolved_count < count)
        remember_host(&list->addresses, &list->names[list->resolved_count++]);
    *services = list->addresses;
    pthread_mutex_unlock(&list->addresses_lock);
}
