#include "producer-cli/commands/output/progress.h"

#include <sys/ioctl.h>

#include "common/base/clock.h"
#include "common/base/log.h"
#include "common/base/text.h"

enum { REDRAW_MS = 100 };

void progress_start(Progress *progress, size_t total) {
    *progress = (Progress){
        .total = total,
        .started_ms = clock_steady_ms(),
        .on_terminal = isatty(STDERR_FILENO) && !text_equal(getenv("TERM"), "dumb"),
    };
}

void progress_draw(Progress *progress) {
    int64_t now_ms = clock_steady_ms();
    if (!progress->on_terminal || now_ms - progress->drawn_ms < REDRAW_MS)
        return;
    progress->drawn_ms = now_ms;

    size_t done = progress->tally.done;
    AUTO(buffer_clear) Buffer line = {0};
    buffer_printf(&line, "%zu/%zu done", done, progress->total);
    if (done > progress->done_at_start && done <= progress->total) {
        double per_second = (double)(done - progress->done_at_start) * 1000 /
                            (double)(now_ms - progress->started_ms + 1);
        int64_t left_s = (int64_t)((double)(progress->total - done) / per_second) + 1;
        buffer_printf(&line, ", %.1f/s, %d:%02d left (", per_second, (int)(left_s / 60),
                      (int)(left_s % 60));
        tally_describe(&progress->tally, &line);
        buffer_printf(&line, ")");
    }
    /* A line that wraps cannot be redrawn. */
    struct winsize window = {0};
    int width =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    if (line.size >= (size_t)width)
        line.data[width - 1] = '\0';
    log_show_status(line.data);
}

void progress_erase(void) {
    log_show_status(NULL);
}

void progress_finish(const Progress *progress, const char *batch) {
    AUTO(buffer_clear) Buffer counts = {0};
    tally_describe(&progress->tally, &counts);
    if (progress->done_at_start)
        buffer_printf(&counts, "; %zu from before", progress->done_at_start);
    say("batch %s: %zu of %zu done in %.1f s: %s", batch, progress->tally.done, progress->total,
        (double)(clock_steady_ms() - progress->started_ms) / 1000, counts.data);
}
