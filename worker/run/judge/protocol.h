/* The ways to call a checker, and to read its ruling. No I/O. */
#pragma once

#include "common/model/result.h"

/* Where a checker finds things. The output to judge is its stdin. */
typedef struct CheckerPaths {
    const char *input;
    const char *answer;
    const char *feedback; /* An empty folder, with a slash at its end. */
} CheckerPaths;

/* What a checker that exited left behind. Text that it did not write is empty. */
typedef struct CheckerWords {
    int exit_code;
    const char *errors;
    const char *judge_message, *team_message, *score; /* Files in the feedback folder. */
} CheckerWords;

typedef struct Ruling {
    const char *defect; /* What is wrong with the checker, or NULL. */
    double score;
    const char *message;
} Ruling;

Strings protocol_arguments(const JobChecker *checker, CheckerPaths paths, Arena *arena);
Ruling protocol_ruling(CheckerProtocol protocol, const CheckerWords *words, Arena *arena);
