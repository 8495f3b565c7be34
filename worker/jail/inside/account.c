#include "worker/jail/inside/account.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "worker/jail/must.h"

/* The fields of both files. A group's members are where a user's group is. */
enum { NAME, ID = 2, GID, MEMBERS = GID, HOME = 5, FIELDS };

typedef struct AccountTable {
    FILE *file;
    char line[4096];
    char *fields[FIELDS];
} AccountTable;

static void table_close_at_exit(AccountTable *table) {
    if (table->file)
        fclose(table->file);
}

/* An image may link the path to a device that never ends. */
static FILE *open_table(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
}

static bool next_line(AccountTable *table) {
    char *rest = table->file ? fgets(table->line, sizeof table->line, table->file) : NULL;
    if (!rest)
        return false;
    rest[strcspn(rest, "\r\n")] = '\0';
    for (size_t i = 0; i < FIELDS; i++)
        table->fields[i] = strsep(&rest, ":") ?: "";
    return true;
}

static bool seek_line(AccountTable *table, int field, const char *text) {
    while (next_line(table))
        if (strcmp(table->fields[field], text) == 0)
            return true;
    return false;
}

static bool parse_id(const char *text, unsigned *id) {
    unsigned long value = strtoul(text, NULL, 10);
    if (!*text || text[strspn(text, "0123456789")] || value >= JAIL_IDS)
        return false;
    *id = (unsigned)value;
    return true;
}

bool account_file_has(const char *path, const char *name) {
    AUTO(table_close) AccountTable table = {open_table(path)};
    return seek_line(&table, NAME, name);
}

static void add_groups(Account *account, const char *name) {
    AUTO(table_close) AccountTable groups = {open_table("/etc/group")};
    while (next_line(&groups))
        for (const char *member; (member = strsep(&groups.fields[MEMBERS], ","));)
            if (strcmp(member, name) == 0 && account->group_count < ACCOUNT_GROUPS_MAX &&
                parse_id(groups.fields[ID], &account->groups[account->group_count]))
                account->group_count++;
}

static bool find_group(const char *group, gid_t *gid) {
    AUTO(table_close) AccountTable groups = {open_table("/etc/group")};
    return parse_id(group, gid) ||
           (seek_line(&groups, NAME, group) && parse_id(groups.fields[ID], gid));
}

bool account_find(const char *user, Account *account) {
    char copy[JAIL_USER_SIZE], *group = FORMAT(copy, "%s", user);
    const char *name = strsep(&group, ":"), *home = "/";
    *account = (Account){0};
    bool is_number = parse_id(name, &account->uid);
    AUTO(table_close) AccountTable users = {open_table("/etc/passwd")};
    if (seek_line(&users, is_number ? ID : NAME, name)) {
        if (!parse_id(users.fields[ID], &account->uid) ||
            !parse_id(users.fields[GID], &account->gid))
            return false;
        name = users.fields[NAME];
        home = users.fields[HOME];
        if (!group)
            add_groups(account, name);
    } else if (!is_number) {
        return false;
    }
    FORMAT(account->variables[0], "HOME=%.1024s", home);
    FORMAT(account->variables[1], "USER=%.1024s", name);
    return !group || find_group(group, &account->gid);
}

char **account_environment(Account *account, char **env) {
    size_t count = 0;
    while (env[count])
        count++;
    char **all = calloc(count + COUNT_OF(account->variables) + 1, sizeof *all);
    if (!all)
        must_fail(ENOMEM, "make the job's environment");
    memcpy(all, env, count * sizeof *all);
    for (size_t i = 0; i < COUNT_OF(account->variables); i++) {
        char *variable = account->variables[i], **given = env;
        while (*given && strncmp(*given, variable, strcspn(variable, "=") + 1) != 0)
            given++;
        if (!*given)
            all[count++] = variable;
    }
    return all;
}
