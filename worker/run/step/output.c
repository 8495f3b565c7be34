#include "worker/run/step/output.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "worker/run/step/inputs.h"

/* Once a job's cases have kept this much, far more than a result holds, the rest keep little. */
#define JOB_MAX_KEPT_BYTES (2 * RESULT_MAX_BYTES)
#define LITTLE_BYTES KIB

enum { READ_BYTES = 64 * 1024 };

static bool map_expected(Output *output, Task *task, const char *digest, RunResult *run) {
    AUTO(close) int fd = inputs_open_blob(task, digest, run);
    if (fd < 0)
        return false;
    struct stat status;
    void *data = MAP_FAILED;
    if (fstat(fd, &status) == 0) {
        if (status.st_size == 0)
            return true;
        data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, fd, 0);
    }
    if (data == MAP_FAILED) {
        run_result_set(&task->result->arena, run, STATUS_ERROR, "host_failed",
                       "The worker could not read the expected output: %m.");
        return false;
    }
    output->expected_is_mapped = true;
    output->comparison.expected = (Bytes){data, (size_t)status.st_size};
    return true;
}

bool output_open(Output *output, Task *task, const Step *step, RunResult *run) {
    const Job *job = task->job;
    int64_t limit = step->limits->output_bytes.value;
    if (task->output_kept > JOB_MAX_KEPT_BYTES && limit > LITTLE_BYTES)
        limit = LITTLE_BYTES;
    Capture capture = {.limit = (size_t)limit, .mask.secrets = task->plan.secrets};
    Content expected = step->expected_stdout;
    *output = (Output){
        .pipes = {-1, -1},
        .writing_ends = {-1, -1},
        .captures = {capture, capture},
        .compares = content_is_set(expected),
        .comparison = {job->compare, job->tolerance.value,
                       expected.bytes.data ? expected.bytes : bytes_of("")},
        .ending.marker = step->kind == STEP_PROGRAM && !task->terminal ? job->end_marker : NULL,
    };
    return !expected.blob || map_expected(output, task, expected.blob, run);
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
    if (stream == 0 && output->compares)
        comparison_feed(&output->comparison, bytes);
    if (stream == 0 && output->ending.marker)
        ending_feed(&output->ending, bytes);
}

bool output_read(Output *output, int stream) {
    /* Not on the stack, where every slot's thread would keep the pages for good. */
    AUTO(free) char *data = xrealloc(NULL, READ_BYTES, 1);
    ssize_t size = read(output->pipes[stream], data, READ_BYTES);
    if (size > 0)
        output_feed(output, stream, (Bytes){data, (size_t)size});
    return size > 0;
}

void output_finish(Output *output, Arena *arena, RunResult *run, Mismatch *mismatch) {
    Stream *streams[] = {&run->out, &run->err};
    for (int stream = 0; stream < 2; stream++) {
        while (output->pipes[stream] >= 0 && output_read(output, stream))
            continue;
        Capture *capture = &output->captures[stream];
        streams[stream]->kept = capture_finish(capture, arena, &streams[stream]->truncated);
        streams[stream]->total_bytes = (int64_t)capture->written;
    }
    mismatch->marker_missing = output->ending.marker && !ending_finish(&output->ending);
    mismatch->differs =
        output->compares && !comparison_finish(&output->comparison, &mismatch->difference);
}

void output_close(Output *output) {
    for (int stream = 0; stream < 2; stream++) {
        fd_close(&output->pipes[stream]);
        fd_close(&output->writing_ends[stream]);
    }
    if (output->expected_is_mapped)
        munmap((void *)output->comparison.expected.data, output->comparison.expected.size);
}
