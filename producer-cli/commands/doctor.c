#include "producer-cli/commands/doctor/checkup.h"
#include "producer-cli/commands/frame/command.h"

static const Option options[] = {
    {"local", NULL, "Check only this machine's jail"},
    {"services", NULL, "Check only Kafka, Redis and the workers"},
    {"toolchains", NULL, "Also build and run a program in each language"},
    {0},
};

static int doctor(Call *call, Error *error) {
    bool only_host = call_has(call, "local");
    bool only_services = call_has(call, "services");
    if (only_host && only_services)
        return error_set(error, -EINVAL, "give --local or --services, or neither to check both");

    Checkup checkup = {call->settings};
    if (!only_host && !only_services && geteuid() != 0)
        checkup_report(&checkup, FINDING_WARNING, "jail",
                       "not checked, since making jails needs root; on a worker's host, use sudo");
    else if (!only_services)
        checkup_host(&checkup, call_has(call, "toolchains"));
    if (!only_host)
        checkup_services(&checkup);

    printf("\n%zu ok, %zu with a warning, %zu failed\n", checkup.findings[FINDING_OK],
           checkup.findings[FINDING_WARNING], checkup.findings[FINDING_FAILURE]);
    return checkup.findings[FINDING_FAILURE] ? EXIT_INCOMPLETE : 0;
}

const Command command_doctor = {
    .name = "doctor",
    .summary = "Check this machine and the services, and say how to fix what is wrong",
    .details = "Each of the jail's limits is checked by a real job. Exits 1 if a check fails.",
    .example = "sudo mayfly doctor --local --toolchains\nmayfly doctor --services",
    .options = {options},
    .run = doctor,
};
