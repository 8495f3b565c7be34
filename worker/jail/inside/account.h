/* The users of a jail that has a root of its own, as its /etc/passwd and /etc/group list them. */
#pragma once

#include <grp.h>
#include <stdbool.h>
#include <unistd.h>

enum { ACCOUNT_GROUPS_MAX = 64 };

typedef struct Account {
    uid_t uid;
    gid_t gid;
    gid_t groups[ACCOUNT_GROUPS_MAX];
    size_t group_count;
    char variables[2][1100]; /* HOME and USER, as NAME=value. */
} Account;

/* Finds USER or USER:GROUP, each a name or a number. A number need not be listed. */
bool account_find(const char *user, Account *account);
/* Returns -1 and sets errno on failure. */
static inline int account_become(const Account *account) {
    return setgroups(account->group_count, account->groups) ?: setgid(account->gid) ?: setuid(account->uid);
}

/* Whether one of those two files has a line for the name. */
bool account_file_has(const char *path, const char *name);
/* A copy of the environment `env` with those of the account's variables that it lacks. */
char **account_environment(Account *account, char **env);
