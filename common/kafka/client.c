#include "common/kafka/client.h"

#include <ctype.h>
#include <pthread.h>
#include <string.h>
#include <syslog.h>

#include "common/base/clock.h"
#include "common/base/text.h"

enum {
    /* librdkafka repeats a lasting failure every 30 s, so a longer silence ends an outage. */
    OUTAGE_SILENCE_MS = 45000,
    /* Before this release, SCRAM repeats a nonce that Kafka 4 refuses. */
    SCRAM_FIXED_VERSION = 0x02060100,
    IDEMPOTENT_IN_FLIGHT_MAX = 5,
};

static const Pair common_defaults[] = {
    {"client.id", "mayfly"},
    {"socket.nagle.disable", "true"},
    {"socket.keepalive.enable", "true"},
    {"allow.auto.create.topics", "false"},
    {"reconnect.backoff.ms", "50"},
    {"reconnect.backoff.max.ms", "1000"},
    {"retry.backoff.ms", "10"},
    {"topic.metadata.refresh.fast.interval.ms", "50"},
    {"enable.metrics.push", "false"},
    {0},
};

static const Pair producer_defaults[] = {
    {"linger.ms", "0"},
    {"queue.buffering.max.kbytes", "49152"},
    {0},
};

static const Pair plain_defaults[] = {{"message.timeout.ms", "30000"}, {0}};

static const Pair transactional_defaults[] = {
    /* After a crash, readers wait this long for the open transaction to be aborted. */
    {"transaction.timeout.ms", "8000"},
    {"retry.backoff.ms", "5"},
    {0},
};

static const Pair consumer_defaults[] = {
    {"queued.max.messages.kbytes", "32768"},
    {"fetch.error.backoff.ms", "50"},
    {"fetch.queue.backoff.ms", "10"},
    {0},
};

static const Pair producer_fixed[] = {
    {"acks", "all"},
    {"partitioner", "murmur2_random"},
    {0},
};

static const Pair consumer_fixed[] = {
    {"isolation.level", "read_committed"},
    {"auto.offset.reset", "earliest"},
    {"enable.auto.commit", "false"},
    {"enable.auto.offset.store", "false"},
    {0},
};

/* The latest connection failure. A process talks to one cluster, so its clients share this. */
static struct {
    pthread_mutex_t lock;
    Error cause;
    int64_t at_ms;
} failure = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Returns whether the failure begins an outage. */
static bool failure_note(const char *text) {
    pthread_mutex_lock(&failure.lock);
    bool first = failure.at_ms == 0 || clock_steady_ms() - failure.at_ms > OUTAGE_SILENCE_MS;
    failure.at_ms = clock_steady_ms();
    error_set(&failure.cause, 0, "%s", text);
    pthread_mutex_unlock(&failure.lock);
    return first;
}

/* Empty unless there is an outage. */
static Error failure_recall(void) {
    pthread_mutex_lock(&failure.lock);
    Error cause =
        clock_steady_ms() - failure.at_ms > OUTAGE_SILENCE_MS ? (Error){0} : failure.cause;
    pthread_mutex_unlock(&failure.lock);
    return cause;
}

static void on_log(UNUSED const rd_kafka_t *client, int level, const char *facility,
                   const char *text) {
    const char *thread_end = text_starts_with(text, "[thrd:") ? strstr(text, "]: ") : NULL;
    if (thread_end)
        text = thread_end + strlen("]: ");

    /* Whoever made the request reports its failure; this is the background to that. */
    LogLevel ours = level <= LOG_CRIT ? LEVEL_ERROR : LEVEL_INFO;
    if (text_equal(facility, "FAIL") && level < LOG_DEBUG)
        ours = failure_note(text) ? LEVEL_INFO : LEVEL_DEBUG;
    else if (level >= LOG_INFO || text_equal(facility, "CONFWARN"))
        ours = LEVEL_DEBUG; /* -X goes to every client, so some of it is always out of place. */
    log_write(ours, LOG_FIELDS("facility", facility), "librdkafka: %s", text);
}

/* Without this the library would log each connection failure a second time. */
static void on_error(UNUSED rd_kafka_t *client, UNUSED int code, const char *reason,
                     UNUSED void *opaque) {
    log_debug("librdkafka: %s", reason);
}

static int refuse_unknown(const char *name, Error *error) {
    AUTO(free) char *table = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&table, &size);
    if (out) {
        rd_kafka_conf_properties_show(out);
        (void)fclose(out);
    }
    Nearest nearest = {.typed = name};
    for (char *rest = table; rest;) {
        char *line = strsep(&rest, "\n");
        if (islower((unsigned char)*line)) /* Headings are not. */
            nearest_offer(&nearest, strsep(&line, " "));
    }
    if (nearest.best)
        return error_set(error, -EINVAL,
                         "librdkafka %s has no property %s; did you mean %s? If not, it needs a "
                         "newer librdkafka",
                         rd_kafka_version_str(), name, nearest.best);
    return error_set(error, -EINVAL,
                     "librdkafka %s has no property %s; check the name, or install a newer "
                     "librdkafka if this one is too old for it",
                     rd_kafka_version_str(), name);
}

static int set_from_user(rd_kafka_conf_t *config, const Pair *property, Error *error) {
    if (text_equal(property->name, "transactional.id"))
        return error_set(error, -EINVAL, "Mayfly chooses transactional.id itself; leave it out");
    char cause[512];
    rd_kafka_conf_res_t outcome =
        rd_kafka_conf_set(config, property->name, property->value, cause, sizeof cause);
    if (outcome == RD_KAFKA_CONF_UNKNOWN)
        return refuse_unknown(property->name, error);
    if (outcome != RD_KAFKA_CONF_OK)
        return error_set(error, -EINVAL, "librdkafka %s refuses %s: %s", rd_kafka_version_str(),
                         property->name, cause);
    return 0;
}

static void set_defaults(rd_kafka_conf_t *config, const Pair *defaults) {
    for (const Pair *pair = defaults; pair && pair->name; pair++) {
        char ignored[64];
        rd_kafka_conf_set(config, pair->name, pair->value, ignored, sizeof ignored);
    }
}

static void set_default_number(rd_kafka_conf_t *config, const char *name, int64_t value) {
    AUTO(free) char *text = xasprintf("%lld", (long long)value);
    set_defaults(config, (Pair[]){{name, text}, {0}});
}

static int set_fixed(rd_kafka_conf_t *config, const Pair *fixed, Pairs user, Error *error) {
    for (const Pair *pair = fixed; pair && pair->name; pair++) {
        const char *wanted = pairs_find(user, pair->name);
        bool alias = text_equal(pair->name, "acks") && text_equal(wanted, "-1");
        if (wanted && !alias && !text_equal(wanted, pair->value))
            return error_set(error, -EINVAL, "Mayfly needs %s=%s; leave that Kafka property out",
                             pair->name, pair->value);
        char cause[512];
        if (rd_kafka_conf_set(config, pair->name, pair->value, cause, sizeof cause) !=
            RD_KAFKA_CONF_OK)
            return error_set(error, -EINVAL, "librdkafka %s refuses %s: %s", rd_kafka_version_str(),
                             pair->name, cause);
    }
    return 0;
}

typedef struct Property {
    char text[512];
} Property;

/* Empty if it is not set. */
static Property config_get(const rd_kafka_conf_t *config, const char *name) {
    Property value = {0};
    rd_kafka_conf_get(config, name, value.text, &(size_t){sizeof value.text - 1});
    return value;
}

static int64_t config_number(const rd_kafka_conf_t *config, const char *name) {
    return strtoll(config_get(config, name).text, NULL, 10);
}

static void hold_below(rd_kafka_conf_t *config, const char *name, int64_t most) {
    if (config_number(config, name) > most)
        set_default_number(config, name, most);
}

static void hold_above(rd_kafka_conf_t *config, const char *name, int64_t least) {
    if (config_number(config, name) < least)
        set_default_number(config, name, least);
}

/* One set of properties serves all our clients, though librdkafka's rules differ for each kind. */
static void reconcile_producer(rd_kafka_conf_t *config) {
    set_defaults(config, (Pair[]){{"enable.idempotence", "true"}, {0}});
    hold_below(config, "max.in.flight.requests.per.connection", IDEMPOTENT_IN_FLIGHT_MAX);
    hold_above(config, "message.send.max.retries", 1);
    hold_below(config, "batch.size", KAFKA_SMALL_BYTES);
    if (!*config_get(config, "transactional.id").text)
        return;
    int64_t transaction_ms = config_number(config, "transaction.timeout.ms");
    hold_below(config, "socket.timeout.ms", transaction_ms - 100);
    hold_below(config, "message.timeout.ms", transaction_ms);
    hold_below(config, "queue.buffering.max.ms", transaction_ms / 2);
}

static void reconcile_consumer(rd_kafka_conf_t *config) {
    int64_t session_ms = config_number(config, "session.timeout.ms");
    hold_above(config, "max.poll.interval.ms", session_ms);
    hold_below(config, "heartbeat.interval.ms", session_ms / 3);
    hold_above(config, "fetch.max.bytes", KAFKA_SMALL_BYTES);
    int64_t fetch_bytes = config_number(config, "fetch.max.bytes");
    hold_below(config, "message.max.bytes", fetch_bytes);
    /* The broker sends a record whatever its size, and one that we refused would block the rest. */
    hold_above(config, "receive.message.max.bytes", fetch_bytes + RECORD_MAX_BYTES);
}

static bool has_old_scram(const rd_kafka_conf_t *config) {
    return rd_kafka_version() < SCRAM_FIXED_VERSION &&
           text_starts_with(config_get(config, "sasl.mechanisms").text, "SCRAM");
}

static void warn_of_old_scram(void) {
    log_warning("librdkafka %s is too old for SCRAM against Kafka 4, which needs 2.6.1; install a "
                "newer one, or use PLAIN over TLS",
                rd_kafka_version_str());
}

DEFINE_AUTO(rd_kafka_conf_t, rd_kafka_conf_destroy)

int kafka_config_new(const Settings *settings, rd_kafka_type_t type, const Pair *defaults,
                     const Pair *fixed, rd_kafka_conf_t **config, Error *error) {
    AUTO(rd_kafka_conf_destroy) rd_kafka_conf_t *made = rd_kafka_conf_new();
    bool producer = type == RD_KAFKA_PRODUCER;
    rd_kafka_conf_set_log_cb(made, on_log);
    rd_kafka_conf_set_error_cb(made, on_error);
    set_defaults(made, (Pair[]){{"bootstrap.servers", settings->brokers}, {0}});
    set_default_number(made, "message.max.bytes", RECORD_MAX_BYTES);
    set_default_number(made, "socket.connection.setup.timeout.ms",
                       settings->connect_timeout_ms > 1000 ? settings->connect_timeout_ms : 1000);
    set_defaults(made, common_defaults);
    set_defaults(made, producer ? producer_defaults : consumer_defaults);
    set_defaults(made, defaults);

    Pairs user = settings->kafka;
    FOR_EACH (property, user) {
        int r = set_from_user(made, property, error);
        if (r < 0)
            return r;
    }
    int r = set_fixed(made, producer ? producer_fixed : consumer_fixed, user, error);
    if (r == 0)
        r = set_fixed(made, fixed, user, error);
    if (r < 0)
        return r;
    (producer ? reconcile_producer : reconcile_consumer)(made);

    static pthread_once_t warned = PTHREAD_ONCE_INIT;
    if (has_old_scram(made))
        pthread_once(&warned, warn_of_old_scram);
    *config = TAKE(made);
    return 0;
}

int kafka_client_new(rd_kafka_type_t type, rd_kafka_conf_t *config, rd_kafka_t **client,
                     Error *error) {
    char cause[512];
    rd_kafka_t *made = rd_kafka_new(type, config, cause, sizeof cause);
    if (!made) {
        rd_kafka_conf_destroy(config);
        return error_set(error, -EINVAL, "cannot make a Kafka client: %s", cause);
    }
    *client = made;
    return 0;
}

int kafka_producer_config_new(const Settings *settings, const char *transactional_id,
                              rd_kafka_conf_t **config, Error *error) {
    const Pair fixed[] = {{"transactional.id", transactional_id}, {0}};
    return kafka_config_new(settings, RD_KAFKA_PRODUCER,
                            transactional_id ? transactional_defaults : plain_defaults,
                            transactional_id ? fixed : NULL, config, error);
}

/* Some faults show only when a client is made. With no brokers, this one connects to nothing. */
static int try_client(rd_kafka_type_t type, rd_kafka_conf_t *config, Error *error) {
    set_defaults(config, (Pair[]){{"bootstrap.servers", NULL}, {"log_level", "2"}, {0}});
    AUTO(rd_kafka_destroy) rd_kafka_t *client = NULL;
    return kafka_client_new(type, config, &client, error);
}

int kafka_check_settings(const Settings *settings, Error *error) {
    const Pair member[] = {
        {"group.id", settings->group}, {"partition.assignment.strategy", "range"}, {0}};
    const char *transactional_ids[] = {NULL, settings->group};
    rd_kafka_conf_t *config = NULL;
    int r;
    for (size_t i = 0; i < COUNT_OF(transactional_ids); i++)
        if ((r = kafka_producer_config_new(settings, transactional_ids[i], &config, error)) < 0 ||
            (r = try_client(RD_KAFKA_PRODUCER, config, error)) < 0)
            return r;
    r = kafka_config_new(settings, RD_KAFKA_CONSUMER, NULL, member, &config, error);
    return r < 0 ? r : try_client(RD_KAFKA_CONSUMER, config, error);
}

int64_t kafka_property(rd_kafka_t *client, const char *name) {
    return config_number(rd_kafka_conf(client), name);
}

static bool is_refused_login(const char *cause) {
    return strstr(cause, "SASL authentication") || strstr(cause, "mechanism handshake");
}

bool kafka_is_refusing(void) {
    Error cause = failure_recall();
    return is_refused_login(cause.text) || strstr(cause.text, "certificate verify failed");
}

static int unreachable_error(rd_kafka_t *client, rd_kafka_resp_err_t code, const char *action,
                             Error *error) {
    Error cause = failure_recall();
    const char *fix = "check --brokers or MAYFLY_BROKERS, or start Kafka with `deploy/local up`";
    int r = -EHOSTUNREACH;
    if (is_refused_login(cause.text)) {
        fix = has_old_scram(rd_kafka_conf(client))
                  ? "SCRAM against Kafka 4 needs librdkafka 2.6.1 or later"
                  : "check sasl.mechanism, sasl.username and MAYFLY_KAFKA_SASL_PASSWORD";
        r = -EACCES;
    } else if (strstr(cause.text, "SSL handshake") || strstr(cause.text, "SSL alert")) {
        fix = "check the Kafka properties security.protocol and ssl.ca.location";
    } else if (strstr(cause.text, "Disconnected")) {
        fix = "check that the broker is up, and that security.protocol matches its listener";
    }
    return error_set(error, r, "cannot %s: Kafka at %s cannot be reached (%s); %s", action,
                     config_get(rd_kafka_conf(client), "metadata.broker.list").text,
                     *cause.text ? cause.text : rd_kafka_err2str(code), fix);
}

int kafka_error(rd_kafka_t *client, rd_kafka_resp_err_t code, const char *action, Error *error) {
    char fatal[512];
    if (code == RD_KAFKA_RESP_ERR__FATAL && rd_kafka_fatal_error(client, fatal, sizeof fatal))
        return error_set(error, -ENOTRECOVERABLE, "cannot %s: %s", action, fatal);
    switch (code) {
    case RD_KAFKA_RESP_ERR__TRANSPORT:
    case RD_KAFKA_RESP_ERR__RESOLVE:
    case RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN:
    case RD_KAFKA_RESP_ERR__TIMED_OUT:
    case RD_KAFKA_RESP_ERR__TIMED_OUT_QUEUE:
    case RD_KAFKA_RESP_ERR__MSG_TIMED_OUT:
    case RD_KAFKA_RESP_ERR__AUTHENTICATION:
    case RD_KAFKA_RESP_ERR__SSL:
        return unreachable_error(client, code, action, error);
    case RD_KAFKA_RESP_ERR_UNKNOWN_TOPIC_OR_PART:
    case RD_KAFKA_RESP_ERR__UNKNOWN_TOPIC:
        return error_set(error, -ENOENT,
                         "cannot %s: the topic does not exist; create the topics with `mayfly "
                         "init`, or check --topic-prefix",
                         action);
    case RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_CLUSTER_AUTHORIZATION_FAILED:
    case RD_KAFKA_RESP_ERR_TRANSACTIONAL_ID_AUTHORIZATION_FAILED:
        return error_set(error, -EACCES, "cannot %s: %s; grant this Kafka user the access", action,
                         rd_kafka_err2str(code));
    case RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE:
    case RD_KAFKA_RESP_ERR_RECORD_LIST_TOO_LARGE:
        return error_set(error, -EMSGSIZE,
                         "cannot %s: the record is too large for the topic; raise the topic's "
                         "max.message.bytes, or give it as the Kafka property message.max.bytes",
                         action);
    default:
        return error_set(error, -EIO, "cannot %s: %s", action, rd_kafka_err2str(code));
    }
}
