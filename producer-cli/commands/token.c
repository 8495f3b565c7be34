/* mayfly token: a new token, and the section of a tenants file that admits it. */
#include <stdio.h>

#include "producer-cli/commands/frame/command.h"
#include "producer-cli/gateway/core/tenants.h"

static int make_token(Call *call, Error *error) {
    const char *name = call->operands.items[0];
    if (!tenant_is_name(name))
        return error_set(error, -EINVAL,
                         "a tenant's name has up to 48 letters, digits, '.', '_' and '-'");
    AUTO(free) char *token = xasprintf("mayfly_%s%s", random_id().hex, random_id().hex);
    printf("\n[%s]\ntoken-sha256 = %s\n", name, sha256_of(bytes_of(token)).hex);
    fprintf(stderr, "MAYFLY_TOKEN=%s\n", token);
    return 0;
}

const Command command_token = {
    .name = "token",
    .operands = "TENANT",
    .summary = "Make a token for a tenant of the gateway",
    .details = "It prints a section for the tenants file, which holds only the token's hash.\n"
               "The token itself goes to stderr, and is kept nowhere.",
    .example = "mayfly token research >> tenants.ini",
    .operands_min = 1,
    .operands_max = 1,
    .run = make_token,
};
