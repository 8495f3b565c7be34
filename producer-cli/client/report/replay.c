#include "producer-cli/client/report/replay.h"

#include "common/base/text.h"
#include "producer-cli/client/report/difference.h"

/* The session is left off, so that an agent's log holds only what the agent ran. */
int replay_job(const Audit *audit, Job **out, Error *error) {
    if (!audit->job || audit->shell)
        return error_set(error, -EINVAL, "%s cannot be replayed: %s", audit->result->id,
                         audit->shell ? "it was an interactive shell"
                                      : "its audit record does not hold the job");
    Job *job = *out = job_copy(audit->job);
    job->replay_of = arena_text(&job->arena, audit->result->id);
    job->id = job->batch = job->session = NULL;
    job->deadline_ms = (MaybeLong){0};
    job->lane = LANE_INTERACTIVE;
    return 0;
}

bool replay_image_changed(const Result *before, const Result *after) {
    return before->image_digest && after->image_digest &&
           !text_equal(before->image_digest, after->image_digest);
}

json_t *replay_to_json(const Result *before, const Result *after, Differences differences) {
    json_t *list = json_array();
    FOR_EACH (difference, differences)
        json_array_append_new(list, json_pack("{ss,ss,ss}", "what", difference->what, "before",
                                              difference->before, "after", difference->after));
    return json_pack("{sb,sb,so,so}", "match", differences.count == 0, "image_changed",
                     replay_image_changed(before, after), "differences", list, "result",
                     result_to_json(after));
}
