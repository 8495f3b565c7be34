/* What Mayfly wants of its topics. `init` asks for it, and `doctor` checks it. */
#pragma once

#include "common/kafka/admin.h"
#include "common/kafka/topics.h"

#define RETENTION_MS (INT64_C(90) * 24 * 60 * 60 * 1000)

typedef struct TopicPlan {
    const char *name;
    bool compacted; /* A small table with one partition, as opposed to a stream of records. */
} TopicPlan;

typedef LIST(TopicPlan) TopicPlans;

TopicPlans topic_plans(const Topics *topics, Arena *arena);

enum { WISH_VALUES_MAX = 4 };

typedef struct TopicWish {
    const char *name;
    const char *values[WISH_VALUES_MAX]; /* Best first, since a managed service refuses some. */
    const char *harm;                    /* Of a worse value. NULL: the operator may choose any. */
    int64_t least; /* If not 0, a larger number is better, and this one does no harm. */
} TopicWish;

typedef LIST(TopicWish) TopicWishes;

TopicWishes topic_wishes(TopicPlan plan, int replication, Arena *arena);

/* Whether `value` would be better than the one that is in force. */
bool topic_wish_improves(const TopicWish *wish, const char *value, const AdminConfig *config);
bool topic_wish_is_harmed(const TopicWish *wish, const AdminConfig *config);
