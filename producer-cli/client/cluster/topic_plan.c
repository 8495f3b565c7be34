#include "producer-cli/client/cluster/topic_plan.h"

#include "common/base/text.h"

TopicPlans topic_plans(const Topics *topics, Arena *arena) {
    TopicPlans plans = {0};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->jobs};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->interactive};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->results};
    if (!text_equal(topics->audit, topics->results))
        *LIST_ADD(arena, &plans) = (TopicPlan){topics->audit};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->schemas, true};
    *LIST_ADD(arena, &plans) = (TopicPlan){topics->batches, true};
    return plans;
}

TopicWishes topic_wishes(TopicPlan plan, int replication, Arena *arena) {
    const char *largest = arena_printf(arena, "%d", (int)RECORD_MAX_BYTES);
    const char *retention = arena_printf(arena, "%lld", (long long)RETENTION_MS);
    const TopicWish of_streams[] = {
        {"cleanup.policy", {"delete"}, "compaction drops a job whose id is used again"},
        {"retention.bytes", {"-1"}, "a large backlog is deleted before it has run"},
        {"max.message.bytes",
         {largest, "8388608", "2097152", "1048576"},
         "ordinary records may not fit",
         KAFKA_STOCK_RECORD_BYTES / 2},
        {"retention.ms", {retention}},
    };
    const TopicWish of_tables[] = {
        {"cleanup.policy", {"compact"}, "entries expire while they are still in use"},
        /* Only closed segments are compacted, and these topics are read whole. */
        {"segment.bytes", {"1048576", "52428800"}},
        {"min.cleanable.dirty.ratio", {"0.1"}},
    };
    TopicWishes wishes = {0};
    for (size_t i = 0; i < (plan.compacted ? COUNT_OF(of_tables) : COUNT_OF(of_streams)); i++)
        *LIST_ADD(arena, &wishes) = (plan.compacted ? of_tables : of_streams)[i];
    *LIST_ADD(arena, &wishes) =
        (TopicWish){"unclean.leader.election.enable",
                    {"false"},
                    "a broker that lacks acknowledged records can take over"};
    *LIST_ADD(arena, &wishes) = (TopicWish){"min.insync.replicas",
                                            {replication > 1 ? "2" : "1"},
                                            "a record is acknowledged while only one broker has it",
                                            replication > 1 ? 2 : 1};
    return wishes;
}

bool topic_wish_improves(const TopicWish *wish, const char *value, const AdminConfig *config) {
    const char *in_force = pairs_find(config->in_force, wish->name);
    if (!wish->harm || !in_force) /* A service hides the settings that it does not offer. */
        return false;
    return wish->least ? admin_config_number(config, wish->name) < strtoll(value, NULL, 10)
                       : !text_equal(in_force, value);
}

bool topic_wish_is_harmed(const TopicWish *wish, const AdminConfig *config) {
    return topic_wish_improves(wish, wish->values[0], config) &&
           (!wish->least || admin_config_number(config, wish->name) < wish->least);
}
