/* The checks of `mayfly doctor`. Each prints one line, and one that finds a fault gives the fix. */
#pragma once

#include "producer-cli/client/cluster/cluster.h"

typedef enum Finding { FINDING_OK, FINDING_WARNING, FINDING_FAILURE } Finding;

typedef struct Checkup {
    const Settings *settings;
    size_t findings[FINDING_FAILURE + 1];
} Checkup;

void checkup_report(Checkup *checkup, Finding finding, const char *subject, const char *format, ...)
    PRINTF(4);

/* Runs real jobs in this machine's jail. It forks, so it comes before checkup_services. */
void checkup_host(Checkup *checkup, bool with_languages);

/* Returns whether Kafka answers and has the topics. */
bool checkup_topics(Checkup *checkup, Cluster *cluster);

/* Looks at Kafka, the topics, Redis and the workers, and sends one job through them. */
void checkup_services(Checkup *checkup);
