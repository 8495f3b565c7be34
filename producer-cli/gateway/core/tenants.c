#include "producer-cli/gateway/core/tenants.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "common/base/text.h"
#include "common/base/text_file.h"
#include "common/languages/sections.h"
#include "worker/egress/egress.h"
#include "worker/egress/host.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"
#define SEPARATORS ", \t\n"

/* inih cuts a section's name at 49 bytes, which would make two tenants one. */
enum { NAME_MAX_BYTES = 48, TENANTS_MAX = 10000, WEIGHT_MAX = 1000000, RUNNING_MAX = 1000000 };

bool tenant_is_name(const char *name) {
    size_t size = strlen(name);
    return size > 0 && size <= NAME_MAX_BYTES && strspn(name, NAME_CHARACTERS) == size;
}

static const Tenant *with_hash(const Tenants *tenants, const char *hash) {
    FOR_EACH (tenant, tenants->all)
        if (strings_contain(tenant->token_hashes, hash))
            return tenant;
    return NULL;
}

static int check_hash(const Tenants *tenants, char *hash, Error *error) {
    for (char *c = hash; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    /* Not echoed, since it may be the token itself. */
    if (strlen(hash) != sizeof(Sha256) - 1 || hash[strspn(hash, "0123456789abcdef")])
        return error_set(error, -EINVAL, "give the 64 hex digits that 'mayfly token' prints");
    const Tenant *other = with_hash(tenants, hash);
    return other ? error_set(error, -EINVAL, "[%s] has the same token", other->name) : 0;
}

static int read_list(Tenants *tenants, Tenant *tenant, Strings *list, const char *text,
                     Error *error) {
    for (size_t size; *(text += strspn(text, SEPARATORS)); text += size) {
        size = strcspn(text, SEPARATORS);
        char *word = (char *)arena_bytes(&tenants->arena, (Bytes){text, size}).data;
        /* Either would grant what the writer did not mean to, or not what they did. */
        if (strpbrk(word, "#;\"'="))
            return error_set(error, -EINVAL,
                             "write names without quotes, and comments on lines of their own");
        int r = list == &tenant->token_hashes ? check_hash(tenants, word, error)
                : list == &tenant->hosts      ? host_rule_parse(word, &(HostRule){0}, error)
                                              : 0;
        if (r < 0)
            return r;
        *LIST_ADD(&tenants->arena, list) = word;
    }
    return 0;
}

static int read_count(const char *text, int64_t most, int64_t *value, Error *error) {
    if (integer_parse(text, value, NULL) < 0 || *value < 1 || *value > most)
        return error_set(error, -EINVAL, "must be a whole number from 1 to %lld", (long long)most);
    return 0;
}

static int read_key(Tenants *tenants, Tenant *tenant, const IniEntry *entry, Error *error) {
    AUTO(free) char *key = xstrdup(entry->key);
    for (char *c = key; *c; c++)
        *c = (char)(*c == '_' ? '-' : tolower((unsigned char)*c));
    Strings *list = text_equal(key, "token-sha256") ? &tenant->token_hashes
                    : text_equal(key, "secrets")    ? &tenant->secrets
                    : text_equal(key, "hosts")      ? &tenant->hosts
                    : text_equal(key, "images")     ? &tenant->images
                                                    : NULL;
    if (list)
        return read_list(tenants, tenant, list, entry->value, error);
    if (text_equal(key, "weight"))
        return number_parse(entry->value, &tenant->weight, NULL) == 0 && tenant->weight >= 0.001 &&
                       tenant->weight <= WEIGHT_MAX
                   ? 0
                   : error_set(error, -EINVAL, "must be a number from 0.001 to %d", WEIGHT_MAX);
    if (text_equal(key, "max-running"))
        return read_count(entry->value, RUNNING_MAX, &tenant->max_running, error);
    return error_set(error, -EINVAL,
                     "the keys are token-sha256, weight, max-running, secrets, hosts and images");
}

static Tenant *section_of(Tenants *tenants, const char *name) {
    for (size_t i = tenants->all.count; i-- > 0;)
        if (text_equal(tenants->all.items[i].name, name))
            return &tenants->all.items[i];
    Tenant *tenant = LIST_ADD(&tenants->arena, &tenants->all);
    *tenant = (Tenant){name, .weight = 1};
    return tenant;
}

int tenants_parse(Tenants *tenants, Bytes text, Error *error) {
    IniEntries entries = {0};
    int r = sections_parse(text, &tenants->arena, &entries, error);
    if (r < 0)
        return r;
    FOR_EACH (entry, entries) {
        Tenant *tenant = section_of(tenants, entry->section);
        if (!tenant_is_name(tenant->name) || tenants->all.count > TENANTS_MAX)
            return error_set(error, -EINVAL,
                             "line %d: there can be %d tenants, each named with up to %d letters, "
                             "digits, '.', '_' and '-'",
                             entry->line, TENANTS_MAX, NAME_MAX_BYTES);
        if ((r = read_key(tenants, tenant, entry, error)) < 0)
            return error_wrap(error, r, "line %d: %.16s", entry->line, entry->key);
    }
    FOR_EACH (tenant, tenants->all)
        if (!tenant->token_hashes.count)
            return error_set(error, -EINVAL, "[%s] has no token-sha256", tenant->name);
    return tenants->all.count
               ? 0
               : error_set(error, -EINVAL, "it has no tenant; 'mayfly token NAME' makes one");
}

int tenants_load(Tenants *tenants, const char *path, Error *error) {
    AUTO(buffer_clear) Buffer text = {0};
    int r = text_file_read(path, 4 * MIB, &text, error);
    if (r == 0 && (r = tenants_parse(tenants, buffer_bytes(&text), error)) < 0)
        return error_wrap(error, r, "%s", path);
    return r;
}

/* Only hashes are compared, so the time that this takes says nothing of a token. */
const Tenant *tenants_find(const Tenants *tenants, const char *token) {
    return token && *token ? with_hash(tenants, sha256_of(bytes_of(token)).hex) : NULL;
}

const char *tenant_batch(const Tenant *tenant, const char *batch, Arena *arena) {
    return tenant && batch ? arena_printf(arena, "%s/%s", tenant->name, batch) : batch;
}

const char *tenant_own_batch(const Tenant *tenant, const char *stored) {
    if (!tenant)
        return stored;
    size_t size = strlen(tenant->name);
    return stored && text_starts_with(stored, tenant->name) && stored[size] == '/'
               ? stored + size + 1
               : NULL;
}

bool tenant_lists_image(const Tenant *tenant, const char *image) {
    FOR_EACH (pattern, tenant->images)
        if (fnmatch(*pattern, image, 0) == 0)
            return true;
    return false;
}

int tenant_claim_job(const Tenant *tenant, Job *job, Error *error) {
    if (!tenant)
        return 0;
    if (job->tenant && !text_equal(job->tenant, tenant->name))
        return error_set(error, -EACCES, "tenant: the token says whose job it is; leave it out");
    FOR_EACH (secret, job->secrets)
        if (!strings_contain(tenant->secrets, *secret))
            return error_set(error, -EACCES, "secrets: %s is not among this tenant's", *secret);
    FOR_EACH (host, job->allow_hosts)
        if (!egress_hosts_cover(tenant->hosts, *host))
            return error_set(error, -EACCES, "allow_hosts: %s is not among this tenant's", *host);
    job->tenant = tenant->name;
    job->batch = tenant_batch(tenant, job->batch, &job->arena);
    return 0;
}
