/* mayfly serve: the HTTP gateway. */
#include "producer-cli/commands/frame/command.h"
#include "producer-cli/gateway/gateway.h"

#define DEFAULT_PORT "8080"

static const Option options[] = {
    {"listen", "[HOST:]PORT", "Where to serve (default " DEFAULT_PORT ", on loopback)"},
    {"local", NULL, "Use this machine's jail, with no Kafka or Redis"},
    {"warm", NULL, "Start Python from a pre-loaded interpreter, unless a job says otherwise"},
    {0},
};

static int serve(Call *call, Error *error) {
    Settings *settings = call->settings;
    settings->url = NULL;
    log_configure(settings->log_level, settings->log_format);
    GatewayOptions wanted = {call_value(call, "listen") ?: DEFAULT_PORT, call_has(call, "local"),
                             call_has(call, "warm")};
    int r = gateway_serve(settings, wanted, error);
    if (r < 0)
        say("%s", error->text);
    _exit(r < 0 ? EXIT_UNUSABLE : 0); /* Its threads may still be reading the settings. */
}

const Command command_serve = {
    .name = "serve",
    .operands = "",
    .summary = "Take jobs over HTTP, in Mayfly's form or SandboxFusion's, Judge0's or MCP's",
    .details = "Without --tenants FILE it takes no tokens, and listens on loopback only.\n"
               "--tls-cert and --tls-key make it speak HTTPS. SIGTERM lets open requests finish.",
    .example = "sudo mayfly serve --local --warm\n"
               "mayfly serve --listen 0.0.0.0:8080 --tenants /etc/mayfly/tenants.ini",
    .options = {options},
    .run = serve,
};
