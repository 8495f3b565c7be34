#include "worker/run/judge/junit.h"

#include <expat.h>
#include <string.h>
#include <sys/param.h>

#include "common/base/text.h"
#include "worker/run/secrets/mask.h"

enum { MAX_TESTS = 100000, MAX_DEPTH = 64, MAX_TEXT_BYTES = 1000 };

/* A later one outweighs an earlier one, as when a test is skipped and its teardown fails. */
static const struct Outcome {
    const char *element;
    TestStatus status;
} outcomes[] = {{"skipped", TEST_SKIPPED}, {"error", TEST_ERROR}, {"failure", TEST_FAILED}};

typedef struct Report {
    XML_Parser parser;
    Pairs secrets;
    Arena *arena;
    TestResults tests;
    const char *refusal;
    int depth, test_depth; /* The latter is 0 outside a test. */
    size_t weight;         /* Of the test's outcome so far. */
    bool takes_text;
    Buffer message;
} Report;

static void refuse(Report *report, const char *cause) {
    report->refusal = cause;
    XML_StopParser(report->parser, XML_FALSE);
}

static const char *attribute(const char **attributes, const char *name) {
    for (; *attributes; attributes += 2)
        if (text_equal(*attributes, name))
            return attributes[1];
    return "";
}

/* Masked before it is cut, so that no cut leaves half of a secret. */
static const char *shortened(const Report *report, const char *text) {
    AUTO(arena_clear) Arena spare = {0};
    Bytes masked = mask_copy(report->secrets, bytes_of(text + strspn(text, " \t\r\n")), &spare);
    masked.size = utf8_valid_prefix((Bytes){masked.data, MIN(masked.size, MAX_TEXT_BYTES)});
    return arena_bytes(report->arena, masked).data;
}

static void start_test(Report *report, const char **attributes) {
    const char *group = attribute(attributes, "classname");
    AUTO(free)
    char *name = xasprintf("%s%s%s", group, *group ? "." : "", attribute(attributes, "name"));
    *LIST_ADD(report->arena, &report->tests) = (TestResult){shortened(report, name), TEST_PASSED};
    report->test_depth = report->depth;
    report->weight = report->message.size = 0;
}

static void on_start(void *context, const char *element, const char **attributes) {
    Report *report = context;
    if (++report->depth > MAX_DEPTH)
        refuse(report, "it is nested over 64 levels deep");
    else if (report->tests.count > MAX_TESTS)
        refuse(report, "it has over 100,000 tests");
    else if (!report->test_depth && text_equal(element, "testcase"))
        start_test(report, attributes);
    for (size_t i = report->weight; report->test_depth && i < COUNT_OF(outcomes); i++) {
        if (!text_equal(element, outcomes[i].element))
            continue;
        report->tests.items[report->tests.count - 1].status = outcomes[i].status;
        report->weight = i + 1;
        report->message.size = 0;
        buffer_printf(&report->message, "%s", attribute(attributes, "message"));
        report->takes_text = report->message.size == 0;
    }
}

static void on_text(void *context, const char *text, int size) {
    Report *report = context;
    if (report->takes_text)
        buffer_append(&report->message, text, (size_t)size);
}

static void on_end(void *context, UNUSED const char *element) {
    Report *report = context;
    report->takes_text = false;
    if (report->depth-- != report->test_depth)
        return;
    report->test_depth = 0;
    if (report->message.size > 0)
        report->tests.items[report->tests.count - 1].message =
            shortened(report, report->message.data);
}

/* Entities could make a small report into a huge one. */
static void on_doctype(void *context, UNUSED const char *name, UNUSED const char *system_id,
                       UNUSED const char *public_id, UNUSED int has_subset) {
    refuse(context, "it has a DOCTYPE");
}

/* The newest expat prefers XML_GetCurrentLineNumber64, which no older one has. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

int junit_parse(Bytes text, Pairs secrets, Arena *arena, TestResults *tests, Error *error) {
    Report report = {XML_ParserCreate(NULL), secrets, arena};
    if (!report.parser)
        abort();
    XML_SetUserData(report.parser, &report);
    XML_SetElementHandler(report.parser, on_start, on_end);
    XML_SetCharacterDataHandler(report.parser, on_text);
    XML_SetStartDoctypeDeclHandler(report.parser, on_doctype);
    int code = 0;
    if (XML_Parse(report.parser, text.data, (int)text.size, XML_TRUE) == XML_STATUS_OK)
        *tests = report.tests;
    else if (report.refusal)
        code = error_set(error, -EINVAL, "%s", report.refusal);
    else
        code = error_set(error, -EINVAL, "line %lu: %s", XML_GetCurrentLineNumber(report.parser),
                         XML_ErrorString(XML_GetErrorCode(report.parser)));
    XML_ParserFree(report.parser);
    buffer_clear(&report.message);
    return code;
}
