#include "worker/run/step/output.h"

#include <fcntl.h>

enum { READ_BYTES = 64 * 1024 };

Output output_make(size_t limit, Pairs secrets, Check *check) {
    Capture capture = {.limit = limit, .mask.secrets = secrets};
    return (Output){{-1, -1}, {-1, -1}, {capture, capture}, check};
}

int output_make_pipes(Output *output, Error *error) {
    for (int stream = 0; stream < 2; stream++) {
        int ends[2];
        if (pipe2(ends, O_CLOEXEC) < 0)
            return error_errno(error, "The worker could not make a pipe");
        output->pipes[stream] = ends[0];
        output->writing_ends[stream] = ends[1];
        if (fcntl(ends[0], F_SETFL, O_NONBLOCK) < 0)
            return error_errno(error, "The worker could not set up a pipe");
    }
    return 0;
}

void output_feed(Output *output, int stream, Bytes bytes) {
    capture_feed(&output->captures[stream], bytes);
    if (output->trickle)
        trickle_add(output->trickle, stream, bytes);
    if (stream == 0 && output->check)
        check_feed(output->check, bytes);
}

size_t output_read(Output *output, int stream) {
    /* Not on the stack, where every slot's thread would keep the pages for good. */
    AUTO(free) char *data = xrealloc(NULL, READ_BYTES, 1);
    ssize_t size = read(output->pipes[stream], data, READ_BYTES);
    if (size > 0)
        output_feed(output, stream, (Bytes){data, (size_t)size});
    return size > 0 ? (size_t)size : 0;
}

void output_finish(Output *output, Arena *arena, RunResult *run) {
    Stream *streams[] = {&run->out, &run->err};
    for (int stream = 0; stream < 2; stream++) {
        while (output->pipes[stream] >= 0 && output_read(output, stream) > 0)
            continue;
        Capture *capture = &output->captures[stream];
        streams[stream]->kept = capture_finish(capture, arena, &streams[stream]->truncated);
        streams[stream]->total_bytes = (int64_t)capture->written;
    }
}

void output_close(Output *output) {
    for (int stream = 0; stream < 2; stream++) {
        fd_close(&output->pipes[stream]);
        fd_close(&output->writing_ends[stream]);
    }
}
