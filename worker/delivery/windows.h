/*
 * How many waiting jobs an owner may hold of each flow. No I/O: the caller gives the time.
 *
 * In each partition, a flow gets a few, and as many again as the fleet starts of it in about half a
 * second, which carries the runners through a rebalance. And nobody may hold more of a lane's
 * budget than is left of it, so there is always room for one more tenant, and within a tenant for
 * one more batch.
 */
#pragma once

#include "worker/delivery/terms.h"

typedef struct Window Window;

/* One job's place in the windows of its tenant, of its flow, and of its flow in its partition. */
typedef struct WindowSeat {
    Window *windows[3];
    Lane lane;
    int64_t costs[STAGE_BLOCKED + 1]; /* In the stages that have one. */
    JobStage stage;
} WindowSeat;

/* Set `budget_bytes`, for each lane, and zero the rest. */
typedef struct Windows {
    int64_t budget_bytes;
    size_t partitions[LANE_COUNT]; /* Set. They share the least window among them. */
    int64_t costs[LANE_COUNT];
    void *tree;
} Windows;

/* For a whole tenant, whether a batch of it that has no jobs here would have room. */
bool windows_have_room(const Windows *windows, Place place, Flow flow, int64_t now_ms);
/* Whether some job of the flow waits in this partition. */
bool windows_are_in_use(const Windows *windows, Place place, Flow flow);

/* Seats a job as STAGE_WAITING. */
WindowSeat windows_enter(Windows *windows, Place place, Flow flow, size_t bytes);
void windows_update(Windows *windows, WindowSeat *seat, JobStage stage, int64_t now_ms);
void windows_leave(Windows *windows, WindowSeat *seat);
