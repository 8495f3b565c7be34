#include "worker/run/judge/protocol.h"

#include <string.h>

#include "common/base/text.h"

enum {
    TESTLIB_ACCEPTED = 0,
    TESTLIB_WRONG = 1,
    TESTLIB_BAD_FORMAT = 2,
    TESTLIB_DIRT = 4,
    TESTLIB_POINTS = 7,
    TESTLIB_UNEXPECTED_EOF = 8,
    KATTIS_ACCEPTED = 42,
    KATTIS_WRONG = 43,
};

static void read_points(const char *text, Ruling *ruling, Arena *arena) {
    char *end;
    ruling->score = strtod(text, &end);
    if (end == text || !strchr(" \t\r\n", *end))
        ruling->defect = "it gave points, but no number";
    else if (!(ruling->score >= 0 && ruling->score <= 1))
        ruling->defect =
            arena_printf(arena, "it gave %g points, and a score is from 0 to 1", ruling->score);
}

static void testlib_arguments(CheckerPaths paths, bool interactive, Strings *out, Arena *arena) {
    *LIST_ADD(arena, out) = paths.input;
    *LIST_ADD(arena, out) =
        interactive ? arena_printf(arena, "%soutput", paths.feedback) : "/dev/stdin";
    *LIST_ADD(arena, out) = paths.answer;
}

static Ruling testlib_ruling(const CheckerWords *words, Arena *arena) {
    Ruling ruling = {.message = words->errors};
    int code = words->exit_code;
    if (text_starts_with(words->errors, "partially correct ("))
        ruling.defect = "its partial score has no scale; give points from 0 to 1 with quitp";
    else if (code == TESTLIB_POINTS)
        read_points(text_starts_with(words->errors, "points ") ? words->errors + strlen("points")
                                                               : "",
                    &ruling, arena);
    else if (code == TESTLIB_ACCEPTED)
        ruling.score = 1;
    else if (code != TESTLIB_WRONG && code != TESTLIB_BAD_FORMAT && code != TESTLIB_DIRT &&
             code != TESTLIB_UNEXPECTED_EOF)
        ruling.defect = arena_printf(
            arena, "it exited with code %d, where testlib has 0, 1, 2, 4, 7 or 8%s", code,
            code == KATTIS_ACCEPTED || code == KATTIS_WRONG ? "; is its protocol kattis?" : "");
    return ruling;
}

static void kattis_arguments(CheckerPaths paths, UNUSED bool interactive, Strings *out,
                             Arena *arena) {
    *LIST_ADD(arena, out) = paths.input;
    *LIST_ADD(arena, out) = paths.answer;
    *LIST_ADD(arena, out) = paths.feedback;
}

static Ruling kattis_ruling(const CheckerWords *words, Arena *arena) {
    Ruling ruling = {.score = words->exit_code == KATTIS_ACCEPTED,
                     .message = *words->judge_message  ? words->judge_message
                                : *words->team_message ? words->team_message
                                                       : words->errors};
    if (words->exit_code == KATTIS_ACCEPTED && *words->score)
        read_points(words->score, &ruling, arena);
    else if (words->exit_code != KATTIS_ACCEPTED && words->exit_code != KATTIS_WRONG)
        ruling.defect = arena_printf(arena, "it exited with code %d, where kattis has 42 or 43",
                                     words->exit_code);
    return ruling;
}

static const struct ProtocolRules {
    void (*arguments)(CheckerPaths paths, bool interactive, Strings *out, Arena *arena);
    Ruling (*ruling)(const CheckerWords *words, Arena *arena);
} protocols[] = {
    [PROTOCOL_TESTLIB] = {testlib_arguments, testlib_ruling},
    [PROTOCOL_KATTIS] = {kattis_arguments, kattis_ruling},
};

Strings protocol_arguments(const JobChecker *checker, CheckerPaths paths, Arena *arena) {
    Strings arguments = {0};
    protocols[checker->protocol].arguments(paths, checker->interactive, &arguments, arena);
    FOR_EACH (word, checker->args)
        *LIST_ADD(arena, &arguments) = *word;
    return arguments;
}

Ruling protocol_ruling(CheckerProtocol protocol, const CheckerWords *words, Arena *arena) {
    return protocols[protocol].ruling(words, arena);
}
