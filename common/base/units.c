#include "common/base/units.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#define DIGITS "0123456789"
/* Whole numbers up to here are exact in a double, and safe to add and scale a little. */
#define LARGEST_QUANTITY 9e15

typedef struct Unit {
    const char *names; /* Between spaces. The first is the one that we write. */
    int64_t factor;
} Unit;

static const Unit time_units[] = {
    {" d day days ", 86400000},
    {" h hr hour hours ", 3600000},
    {" m min mins minute minutes ", 60000},
    {" s sec secs second seconds ", 1000},
    {" ms msec ", 1},
    {0},
};

static const Unit size_units[] = {
    {" t tb ti tib ", 1024 * GIB}, {" g gb gi gib ", GIB}, {" m mb mi mib ", MIB},
    {" k kb ki kib ", KIB},        {" b byte bytes ", 1},  {0},
};

static const char *skip_spaces(const char *text) {
    return text + strspn(text, " \t");
}

/* Reads a plain decimal. strtod alone would also take hex, "inf" and "nan". */
static bool take_number(const char **text, double *value) {
    char *end;
    *value = strtod(*text, &end);
    size_t size = (size_t)(end - *text);
    bool plain = size > 0 && strspn(*text, DIGITS "+-.eE") >= size && isfinite(*value);
    *text = skip_spaces(end);
    return plain;
}

/* The factor of the unit that comes next: `fallback` if none does, 0 if it is unknown. */
static int64_t take_unit(const char **text, const Unit *units, int64_t fallback) {
    int size = 0;
    while (size < 12 && isalpha((unsigned char)(*text)[size]))
        size++;
    char word[16];
    snprintf(word, sizeof word, " %.*s ", size, *text);
    *text = skip_spaces(*text + size);
    for (const Unit *unit = units; size > 0 && unit->names; unit++)
        if (strcasestr(unit->names, word))
            return unit->factor;
    return size > 0 ? 0 : fallback;
}

/* Adds up terms such as "1h" and "30m", each with a smaller unit than the one before. */
static bool quantity_parse(const char *text, const Unit *units, int64_t plain, int64_t *quantity) {
    double sum = 0;
    int64_t previous = INT64_MAX;
    text = skip_spaces(text);
    do {
        bool first = previous == INT64_MAX;
        double value;
        if (!take_number(&text, &value))
            return false;
        int64_t factor = take_unit(&text, units, first ? plain : 0);
        if (factor == 0 || factor >= previous || (!first && (value < 0 || sum < 0)))
            return false;
        sum += value * (double)factor;
        previous = factor;
    } while (*text);
    if (fabs(sum) > LARGEST_QUANTITY)
        return false;
    /* 1.1 * 1000 is a hair over 1100, and must not round up. */
    *quantity = (int64_t)(fabs(sum - round(sum)) < 1e-9 * fabs(sum) ? round(sum) : ceil(sum));
    return true;
}

int duration_parse(const char *text, int64_t *ms, Error *error) {
    if (quantity_parse(text, time_units, 1000, ms))
        return 0;
    return error_set(error, -EINVAL, "\"%.60s\" is not a time; write seconds, or 500ms, 2m, 1h",
                     text);
}

int size_parse(const char *text, int64_t *bytes, Error *error) {
    if (quantity_parse(text, size_units, 1, bytes))
        return 0;
    return error_set(error, -EINVAL, "\"%.60s\" is not a size; write bytes, or 64k, 512m, 1GiB",
                     text);
}

int number_parse(const char *text, double *value, Error *error) {
    const char *rest = skip_spaces(text);
    double number;
    if (!take_number(&rest, &number) || *rest)
        return error_set(error, -EINVAL, "\"%.60s\" is not a number", text);
    *value = number;
    return 0;
}

int integer_parse(const char *text, int64_t *value, Error *error) {
    double number = 0;
    if (number_parse(text, &number, NULL) < 0 || number != floor(number) ||
        fabs(number) > LARGEST_QUANTITY)
        return error_set(error, -EINVAL, "\"%.60s\" is not a whole number", text);
    *value = (int64_t)number;
    return 0;
}

static bool time_read(const char *text, int64_t *epoch_ms) {
    struct tm given = {0}, zone = {0};
    const char *rest = strptime(text, "%Y-%m-%d", &given);
    if (!rest || !*rest || !strchr("Tt ", *rest) || !(rest = strptime(rest + 1, "%T", &given)))
        return false;
    int64_t ms = 0;
    if (*rest == '.') {
        int64_t weight = 100;
        for (rest++; isdigit((unsigned char)*rest); rest++, weight /= 10)
            ms += (*rest - '0') * weight;
    }
    rest = *rest == 'z' ? rest + 1 : strptime(rest, "%z", &zone);
    if (!rest || *rest)
        return false;
    /* timegm would turn 30 February into 2 March. */
    struct tm date = {.tm_year = given.tm_year, .tm_mon = given.tm_mon, .tm_mday = given.tm_mday};
    timegm(&date);
    if (date.tm_mday != given.tm_mday)
        return false;
    *epoch_ms = (timegm(&given) - zone.tm_gmtoff) * 1000 + ms;
    return true;
}

int time_parse(const char *text, int64_t *epoch_ms, Error *error) {
    if (time_read(text, epoch_ms))
        return 0;
    return error_set(error, -EINVAL,
                     "\"%.60s\" is not an RFC 3339 time with an offset, such as "
                     "2030-01-31T12:00:00Z",
                     text);
}

/* In the largest unit that leaves no remainder. */
static UnitText quantity_text(int64_t quantity, const Unit *unit) {
    while (unit->factor > 1 && (quantity == 0 || quantity % unit->factor != 0))
        unit++;
    UnitText out;
    snprintf(out.text, sizeof out.text, "%" PRId64 "%.*s", quantity / unit->factor,
             (int)strcspn(unit->names + 1, " "), unit->names + 1);
    return out;
}

UnitText duration_text(int64_t ms) {
    return quantity_text(ms, time_units);
}

UnitText size_text(int64_t bytes) {
    return quantity_text(bytes, size_units);
}

UnitText time_text(int64_t epoch_ms) {
    int ms = (int)((epoch_ms % 1000 + 1000) % 1000);
    time_t seconds = epoch_ms / 1000 - (epoch_ms % 1000 < 0);
    struct tm parts = {0};
    gmtime_r(&seconds, &parts);
    UnitText out;
    size_t size = strftime(out.text, sizeof out.text, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(out.text + size, sizeof out.text - size, ".%03dZ", ms);
    return out;
}
