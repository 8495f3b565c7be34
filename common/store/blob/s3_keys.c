#include "common/store/blob/s3_keys.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <jansson.h>
#include <pthread.h>
#include <string.h>

#include "common/base/clock.h"
#include "common/base/io.h"
#include "common/base/text.h"
#include "common/base/units.h"

enum {
    MAX_REPLY_BYTES = 64 * 1024,
    RENEW_AHEAD_MS = 5 * 60 * 1000,
    RENEW_PAUSE_MS = 10 * 1000,
    NEARBY_TIMEOUT_MS = 2000,
    STS_TIMEOUT_MS = 10 * 1000,
};

/* One request for keys. */
typedef struct KeyRequest {
    const char *method;
    const char *url;
    const char *header;
    const char *form; /* Only STS takes one. The other services are nearby, and need no proxy. */
} KeyRequest;

/* Returns the reply that holds the keys, or NULL. */
typedef const char *KeySource(const S3Keyring *keyring, Arena *arena, Error *error);

struct S3Keyring {
    Arena arena;
    KeySource *source; /* NULL if the keys never change. */
    const char *url;
    const char *token;
    const char *token_file; /* Read for each request, since its owner replaces it. */
    const char *role;
    const char *session;

    pthread_mutex_t lock; /* For the rest. */
    Arena keys_arena;
    S3Keys keys;
    int64_t asked_ms;
};

const char *aws_xml_text(const char *xml, const char *name, Arena *arena) {
    const char *tag = arena_printf(arena, "<%s>", name), *text = strstr(xml, tag);
    if (!text)
        return NULL;
    text += strlen(tag);
    text += strspn(text, " \t\r\n");
    return arena_bytes(arena, (Bytes){text, strcspn(text, "< \t\r\n")}).data;
}

static const char *json_text(const json_t *json, const char *name, Arena *arena) {
    return arena_text(arena, json_string_value(json_object_get(json, name)));
}

bool s3_keys_parse(const char *reply, Arena *arena, S3Keys *out) {
    json_auto_t *json = json_loads(reply, 0, NULL);
    const char *names[] = {"AccessKeyId", "SecretAccessKey", json ? "Token" : "SessionToken",
                           "Expiration"};
    const char *values[COUNT_OF(names)];
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        values[i] = json ? json_text(json, names[i], arena) : aws_xml_text(reply, names[i], arena);
        if (!values[i] || strpbrk(values[i], "\r\n"))
            return false;
    }
    *out = (S3Keys){values[0], values[1], values[2]};
    return time_parse(values[3], &out->expires_ms, NULL) == 0;
}

static size_t on_reply(char *data, UNUSED size_t one, size_t size, void *context) {
    Buffer *reply = context;
    buffer_append(reply, data, size);
    return reply->size <= MAX_REPLY_BYTES ? size : 0;
}

static const char *ask(KeyRequest request, Arena *arena, Error *error) {
    AUTO(buffer_clear) Buffer reply = {0};
    struct curl_slist *headers = request.header ? curl_slist_append(NULL, request.header) : NULL;
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, request.url);
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, request.method);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS,
                     (long)(request.form ? STS_TIMEOUT_MS : NEARBY_TIMEOUT_MS));
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &reply);
    if (request.form)
        curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.form);
    else
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    CURLcode outcome = curl_easy_perform(curl);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);

    const char *text = arena_text(arena, reply.data ?: "");
    if (outcome != CURLE_OK)
        error_set(error, 0, "%s", curl_easy_strerror(outcome));
    else if (status != 200)
        error_set(error, 0, "it answered %ld %s", status, aws_xml_text(text, "Code", arena) ?: "");
    return outcome == CURLE_OK && status == 200 ? text : NULL;
}

static const char *first_line(const char *text, Arena *arena) {
    return text ? arena_bytes(arena, (Bytes){text, strcspn(text, "\r\n")}).data : NULL;
}

static const char *read_token(const S3Keyring *keyring, Arena *arena, Error *error) {
    AUTO(buffer_clear) Buffer text = {0};
    if (!keyring->token_file)
        return keyring->token ?: "";
    int code = file_read(AT_FDCWD, keyring->token_file, MAX_REPLY_BYTES, &text);
    if (code < 0)
        error_set(error, code, "cannot read %s: %s", keyring->token_file, strerror(-code));
    return code < 0 ? NULL : first_line(text.data ?: "", arena);
}

static const char *escaped(const char *text, Arena *arena) {
    char *escaped_text = curl_easy_escape(NULL, text, 0);
    const char *copy = arena_text(arena, escaped_text);
    curl_free(escaped_text);
    return copy;
}

static const char *ask_sts(const S3Keyring *keyring, Arena *arena, Error *error) {
    const char *token = read_token(keyring, arena, error);
    if (!token)
        return NULL;
    const char *form = arena_printf(
        arena,
        "Action=AssumeRoleWithWebIdentity&Version=2011-06-15&RoleArn=%s&RoleSessionName=%s&"
        "WebIdentityToken=%s",
        escaped(keyring->role, arena), escaped(keyring->session, arena), escaped(token, arena));
    return ask((KeyRequest){"POST", keyring->url, .form = form}, arena, error);
}

static const char *ask_container(const S3Keyring *keyring, Arena *arena, Error *error) {
    const char *token = read_token(keyring, arena, error);
    if (!token)
        return NULL;
    const char *header = *token ? arena_printf(arena, "Authorization: %s", token) : NULL;
    return ask((KeyRequest){"GET", keyring->url, header}, arena, error);
}

/* Version 2 of the service: a session's token, the role's name, and then its keys. */
static const char *ask_instance(const S3Keyring *keyring, Arena *arena, Error *error) {
    KeyRequest request = {"PUT", arena_printf(arena, "%s/latest/api/token", keyring->url),
                          "X-aws-ec2-metadata-token-ttl-seconds: 60"};
    const char *token = first_line(ask(request, arena, error), arena);
    if (!token)
        return NULL;
    request = (KeyRequest){
        "GET", arena_printf(arena, "%s/latest/meta-data/iam/security-credentials/", keyring->url),
        arena_printf(arena, "X-aws-ec2-metadata-token: %s", token)};
    const char *role = first_line(ask(request, arena, error), arena);
    if (!role)
        return NULL;
    request.url = arena_printf(arena, "%s%s", request.url, role);
    return ask(request, arena, error);
}

static const char *copy_variable(S3Keyring *keyring, const char *name) {
    return arena_text(&keyring->arena, aws_variable(name));
}

static void choose_source(S3Keyring *keyring, const S3Place *place) {
    Arena *arena = &keyring->arena;
    const char *agent_path = aws_variable("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI");
    const char *agent = agent_path ? arena_printf(arena, "http://169.254.170.2%s", agent_path)
                                   : copy_variable(keyring, "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    const char *metadata = aws_variable("AWS_EC2_METADATA_SERVICE_ENDPOINT");
    bool has_metadata = strcasecmp(aws_variable("AWS_EC2_METADATA_DISABLED") ?: "", "true") != 0;
    keyring->token_file = copy_variable(keyring, "AWS_WEB_IDENTITY_TOKEN_FILE");
    if (keyring->token_file) {
        const char *sts = aws_variable("AWS_ENDPOINT_URL_STS") ?: aws_variable("AWS_ENDPOINT_URL");
        keyring->source = ask_sts;
        keyring->url =
            arena_text(arena, sts)
                ?: arena_printf(arena, "https://%s", aws_host("sts", place->region, arena));
        keyring->role = copy_variable(keyring, "AWS_ROLE_ARN");
        keyring->session = copy_variable(keyring, "AWS_ROLE_SESSION_NAME") ?: "mayfly";
    } else if (agent) {
        keyring->source = ask_container;
        keyring->url = agent;
        keyring->token = copy_variable(keyring, "AWS_CONTAINER_AUTHORIZATION_TOKEN");
        keyring->token_file = copy_variable(keyring, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    } else if (has_metadata && (metadata || s3_place_is_on_aws(place))) {
        /* Another maker's server is not shown the instance's keys unless the operator asks. */
        keyring->source = ask_instance;
        keyring->url = aws_base_url(metadata ?: "http://169.254.169.254", arena);
    }
}

int s3_keyring_new(const S3Place *place, S3Keyring **out, Error *error) {
    const char *id = aws_variable("AWS_ACCESS_KEY_ID");
    if (!id != !aws_variable("AWS_SECRET_ACCESS_KEY"))
        return error_set(error, -EINVAL,
                         "give S3's keys as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, both");
    if (!id && aws_variable("AWS_WEB_IDENTITY_TOKEN_FILE") && !aws_variable("AWS_ROLE_ARN"))
        return error_set(error, -EINVAL, "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN");
    S3Keyring *keyring = xcalloc(1, sizeof *keyring);
    pthread_mutex_init(&keyring->lock, NULL);
    if (id)
        keyring->keys = (S3Keys){arena_text(&keyring->arena, id),
                                 copy_variable(keyring, "AWS_SECRET_ACCESS_KEY"),
                                 copy_variable(keyring, "AWS_SESSION_TOKEN")};
    else
        choose_source(keyring, place);
    *out = keyring;
    return 0;
}

void s3_keyring_free(S3Keyring *keyring) {
    if (!keyring)
        return;
    arena_clear(&keyring->keys_arena);
    arena_clear(&keyring->arena);
    free(keyring);
}

const char *s3_keyring_url(const S3Keyring *keyring) {
    return keyring->url;
}

static S3Keys copy_keys(S3Keys keys, Arena *arena) {
    return (S3Keys){arena_text(arena, keys.id), arena_text(arena, keys.secret),
                    arena_text(arena, keys.token), keys.expires_ms};
}

/* Keys that have not expired stay in use while their source is away. */
static int renew_if_due(S3Keyring *keyring, Error *error) {
    int64_t now_ms = clock_epoch_ms(), left_ms = keyring->keys.expires_ms - now_ms;
    if (left_ms > RENEW_AHEAD_MS || (left_ms > 0 && now_ms - keyring->asked_ms < RENEW_PAUSE_MS))
        return 0;
    AUTO(arena_clear) Arena arena = {0};
    Error cause = {"its answer holds no keys"};
    S3Keys keys;
    const char *reply = keyring->source(keyring, &arena, &cause);
    keyring->asked_ms = clock_epoch_ms();
    if (reply && s3_keys_parse(reply, &arena, &keys)) {
        arena_clear(&keyring->keys_arena);
        keyring->keys = copy_keys(keys, &keyring->keys_arena);
    } else if (keyring->keys.expires_ms <= keyring->asked_ms) {
        return error_set(error, -EAGAIN,
                         "AWS_ACCESS_KEY_ID is not set, and %s gave no keys for S3: %s",
                         keyring->url, cause.text);
    }
    return 0;
}

int s3_keyring_get(S3Keyring *keyring, Arena *arena, S3Keys *out, Error *error) {
    pthread_mutex_lock(&keyring->lock);
    int code = keyring->source ? renew_if_due(keyring, error) : 0;
    if (code == 0)
        *out = copy_keys(keyring->keys, arena);
    pthread_mutex_unlock(&keyring->lock);
    return code;
}
