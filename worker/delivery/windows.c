#include "worker/delivery/windows.h"

#include <search.h>
#include <string.h>
#include <sys/param.h>

enum {
    LANE_MIN_JOBS = 128, /* Of one flow, over all of the owner's partitions. */
    PARTITION_MIN_JOBS = 8,
    PACE_MS = 600,
    /* A job costs its bytes, but within these parts of the budget. */
    LEAST_COST_PARTS = 1536,
    MOST_COST_PARTS = 8,
    BLOCKED_DISCOUNT = 16, /* Blocked jobs must not keep the rest of their flow unread. */
};

enum { OF_TENANT, OF_FLOW, OF_PARTITION, WINDOW_KINDS };

struct Window {
    uint32_t key[4];
    size_t seats;
    int64_t waiting;
    int64_t cost; /* Of the jobs that wait or are blocked. */
    double pace;  /* Jobs that stopped waiting, fading from `paced_ms` on. */
    int64_t paced_ms;
};

static int compare(const void *a, const void *b) {
    return memcmp(((const Window *)a)->key, ((const Window *)b)->key, sizeof((Window *)a)->key);
}

static Window empty_window(int kind, Place place, Flow flow) {
    return (Window){{place.lane, flow.tenant, kind == OF_TENANT ? 0 : flow.batch,
                     kind == OF_PARTITION ? (uint32_t)place.partition : UINT32_MAX - kind}};
}

static Window look_at(const Windows *windows, int kind, Place place, Flow flow) {
    Window empty = empty_window(kind, place, flow);
    Window **found = (Window **)tfind(&empty, &windows->tree, compare);
    return found ? **found : empty;
}

static double pace_at(const Window *window, int64_t now_ms) {
    return window->pace * PACE_MS / (double)(PACE_MS + now_ms - window->paced_ms);
}

bool windows_have_room(const Windows *windows, Place place, Flow flow, int64_t now_ms) {
    Window here = look_at(windows, OF_PARTITION, place, flow);
    size_t least = MAX(LANE_MIN_JOBS / MAX(windows->partitions[place.lane], 1), PARTITION_MIN_JOBS);
    if ((double)here.waiting >= (double)least + pace_at(&here, now_ms))
        return false;
    int64_t left = MAX(windows->budget_bytes, 1) - windows->costs[place.lane];
    left -= look_at(windows, OF_TENANT, place, flow).cost;
    return look_at(windows, OF_FLOW, place, flow).cost < left;
}

bool windows_are_in_use(const Windows *windows, Place place, Flow flow) {
    return look_at(windows, OF_PARTITION, place, flow).cost > 0;
}

static void count(Windows *windows, const WindowSeat *seat, int sign) {
    int64_t cost = seat->stage <= STAGE_BLOCKED ? sign * seat->costs[seat->stage] : 0;
    windows->costs[seat->lane] += cost;
    for (int kind = 0; kind < WINDOW_KINDS; kind++) {
        seat->windows[kind]->cost += cost;
        seat->windows[kind]->waiting += seat->stage == STAGE_WAITING ? sign : 0;
    }
}

static int64_t cost_of(const Windows *windows, size_t bytes) {
    int64_t budget = windows->budget_bytes;
    return MAX(MIN(MAX((int64_t)bytes, budget / LEAST_COST_PARTS), budget / MOST_COST_PARTS), 1);
}

WindowSeat windows_enter(Windows *windows, Place place, Flow flow, size_t bytes) {
    WindowSeat seat = {
        .lane = place.lane,
        .costs = {cost_of(windows, bytes), cost_of(windows, bytes / BLOCKED_DISCOUNT)},
        .stage = STAGE_WAITING,
    };
    for (int kind = 0; kind < WINDOW_KINDS; kind++) {
        Window empty = empty_window(kind, place, flow);
        Window **slot = (Window **)tsearch(&empty, &windows->tree, compare);
        if (!slot)
            abort();
        if (*slot == &empty)
            *slot = memcpy(xcalloc(1, sizeof empty), &empty, sizeof empty);
        seat.windows[kind] = *slot;
        (*slot)->seats++;
    }
    count(windows, &seat, 1);
    return seat;
}

void windows_update(Windows *windows, WindowSeat *seat, JobStage stage, int64_t now_ms) {
    if (stage == seat->stage)
        return;
    Window *here = seat->windows[OF_PARTITION];
    if (seat->stage == STAGE_WAITING && stage != STAGE_BLOCKED) {
        here->pace = pace_at(here, now_ms) + 1;
        here->paced_ms = now_ms;
    }
    count(windows, seat, -1);
    seat->stage = stage;
    count(windows, seat, 1);
}

void windows_leave(Windows *windows, WindowSeat *seat) {
    count(windows, seat, -1);
    for (int kind = 0; kind < WINDOW_KINDS; kind++) {
        if (--seat->windows[kind]->seats)
            continue;
        tdelete(seat->windows[kind], &windows->tree, compare);
        free(seat->windows[kind]);
    }
    *seat = (WindowSeat){0};
}
