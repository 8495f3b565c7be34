#include "common/version.h"

#include <archive.h>
#include <curl/curl.h>
#include <event2/event.h>
#include <hiredis/hiredis.h>
#include <jansson.h>
#include <librdkafka/rdkafka.h>
#include <openssl/crypto.h>

void version_print(FILE *out, const char *program) {
    fprintf(out, "%s %s\n", program, MAYFLY_VERSION);
    fprintf(out, "librdkafka %s\n", rd_kafka_version_str());
    /* These two cannot be asked, so these are the versions that the program was built with. */
    fprintf(out, "avro-c %s\n", AVRO_C_VERSION);
    fprintf(out, "hiredis %d.%d.%d\n", HIREDIS_MAJOR, HIREDIS_MINOR, HIREDIS_PATCH);
    fprintf(out, "jansson %s\n", jansson_version_str());
    fprintf(out, "libevent %s\n", event_get_version());
    fprintf(out, "OpenSSL %s\n", OpenSSL_version(OPENSSL_VERSION_STRING));
    fprintf(out, "libcurl %s\n", curl_version_info(CURLVERSION_NOW)->version);
    fprintf(out, "%s\n", archive_version_string());
}
