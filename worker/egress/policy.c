#include "worker/egress/policy.h"

int host_rules_parse(Strings texts, HostRules *rules, Error *error) {
    if (texts.count > POLICY_RULES_MAX)
        return error_set(error, -E2BIG, "%zu hosts are more than the limit of %d", texts.count,
                         POLICY_RULES_MAX);
    for (size_t i = 0; i < texts.count; i++) {
        int r = host_rule_parse(texts.items[i], &rules->items[i], error);
        if (r < 0)
            return r;
    }
    rules->count = texts.count;
    return 0;
}

static bool any_matches(const HostRules *rules, const Host *host) {
    for (size_t i = 0; i < rules->count; i++)
        if (host_rule_matches(&rules->items[i], host))
            return true;
    return false;
}

int policy_check_host(const EgressPolicy *policy, const Host *host, Error *error) {
    if (!any_matches(&policy->run, host))
        return error_set(error, -EACCES, "%s",
                         policy->is_install ? "it is not the package index"
                                            : "it is not in the job's allow_hosts");
    if (!policy->is_install && !any_matches(&policy->worker, host))
        return error_set(error, -EACCES, "it is not in the worker's egress-hosts setting");
    return 0;
}

/* How closely the operator has named an address and port. */
typedef enum Listing { UNLISTED, LISTED_RANGE, LISTED_ADDRESS, LISTED_ADDRESS_AND_PORT } Listing;

static Listing raise_listing(Listing listing, const HostRules *rules, const Host *resolved) {
    for (const HostRule *rule = rules->items; rule < rules->items + rules->count; rule++) {
        if (rule->kind != RULE_RANGE || !host_rule_matches(rule, resolved))
            continue;
        Listing found = LISTED_RANGE;
        if (rule->bits == ADDRESS_BITS)
            found = rule->port == resolved->port ? LISTED_ADDRESS_AND_PORT : LISTED_ADDRESS;
        if (found > listing)
            listing = found;
    }
    return listing;
}

static Listing find_listing(const EgressPolicy *policy, const Host *host, Address address) {
    Listing listing = UNLISTED;
    /* A package mirror is often private. Under a wildcard, strangers may choose the addresses. */
    const HostRules *run = &policy->run;
    for (const HostRule *rule = run->items; rule < run->items + run->count; rule++)
        if (policy->is_install && (rule->kind == RULE_NAME || rule->kind == RULE_RANGE) &&
            host_rule_matches(rule, host))
            listing = LISTED_ADDRESS;
    Host resolved = {.port = host->port, .is_address = true, .address = address};
    listing = raise_listing(listing, &policy->worker, &resolved);
    return raise_listing(listing, &policy->addresses, &resolved);
}

/* Every loopback address reaches a service that listens on all of this machine's addresses. */
static bool is_same_machine(Address a, Address b) {
    return address_in_range(a, b, ADDRESS_BITS) ||
           (address_is_loopback(a) && address_is_loopback(b));
}

int policy_check_address(const EgressPolicy *policy, const Host *host, Address address,
                         Error *error) {
    Listing listing = find_listing(policy, host, address);
    const char *restriction = listing == UNLISTED ? address_restriction(address) : NULL;
    if (restriction)
        return error_set(error, -EACCES,
                         "its address is %s and is not in the worker's egress-addresses setting",
                         restriction);
    for (size_t i = 0; i < policy->services.count; i++) {
        const ServiceAddress *service = &policy->services.items[i];
        Listing needed = service->port == host->port ? LISTED_ADDRESS_AND_PORT : LISTED_ADDRESS;
        if (listing < needed && is_same_machine(service->address, address))
            return error_set(error, -EACCES,
                             "it belongs to the worker or its services, and egress-addresses "
                             "does not list that very address and port");
    }
    return 0;
}
