/* A container holds its writer's schema, so this covers the schema parser and resolution too. */
#include "common/avro/codec.h"
#include "common/avro/container.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_records(FILE *file) {
    AUTO(container_reader_free) ContainerReader *reader = NULL;
    if (container_reader_new(file, &reader, NULL) < 0)
        return;
    Bytes record;
    for (int i = 0; i < 100 && container_reader_next(reader, &record, NULL) > 0; i++) {
        AUTO(job_free) Job *job = NULL;
        AUTO(result_free) Result *result = NULL;
        if (job_decode(container_reader_schema(reader), record, &job, NULL) == 0) {
            (void)job_validate(job, NULL);
            result_free(result_new(job));
            json_decref(job_to_json(job));
        }
        (void)result_decode(container_reader_schema(reader), record, &result, NULL);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FILE *file = fmemopen((void *)data, size, "r");
    if (file) {
        read_records(file);
        fclose(file);
    }
    return 0;
}
