#include "worker/run/judge/value.h"

#include <math.h>
#include <string.h>

#include "common/base/json_exact.h"
#include "common/base/text.h"

enum { MAX_SHOWN_KEY_BYTES = 40 };

json_t *value_load(Bytes text) {
    return text_has_few_json_parts(text) ? json_exact_load(text, 0, NULL) : NULL;
}

typedef struct Quantity {
    bool is_number, is_integer;
    const char *text; /* Of one that jansson cannot hold. */
    long double value;
} Quantity;

static Quantity quantity_of(const json_t *json) {
    const char *text = json_exact_number(json);
    if (text)
        return (Quantity){true, !strpbrk(text, "NI"), text, strtold(text, NULL)};
    if (json_is_integer(json))
        return (Quantity){true, true, NULL, (long double)json_integer_value(json)};
    return (Quantity){json_is_real(json), false, NULL, json_real_value(json)};
}

static bool quantities_match(const CompareRules *rules, Quantity got, Quantity wanted) {
    if (!got.is_number || !wanted.is_number)
        return false;
    if (got.text && text_equal(got.text, wanted.text))
        return true;
    bool are_integers = got.is_integer && wanted.is_integer;
    if (rules->mode == COMPARE_FLOAT && (!are_integers || rules->loose_integers))
        return isfinite((double)got.value) && isfinite((double)wanted.value) &&
               compare_is_close(rules, (double)got.value, (double)wanted.value);
    return !(are_integers && (got.text || wanted.text)) && isfinite(got.value) &&
           got.value == wanted.value;
}

static bool strings_match(const CompareRules *rules, const json_t *got, const json_t *wanted) {
    Comparison comparison = {{COMPARE_EXACT, .ignore_case = rules->ignore_case},
                             {json_string_value(wanted), json_string_length(wanted)}};
    comparison_feed(&comparison, (Bytes){json_string_value(got), json_string_length(got)});
    return comparison_finish(&comparison, false, NULL);
}

static void prefix(Buffer *place, const Buffer *step) {
    buffer_reserve(place, step->size + 1);
    memmove(place->data + step->size, place->data, place->size);
    memcpy(place->data, step->data, step->size);
    place->data[place->size += step->size] = '\0';
}

/* NOLINTNEXTLINE(misc-no-recursion): jansson bounds the depth. */
bool value_matches(const CompareRules *rules, const json_t *got, const json_t *wanted,
                   Buffer *place) {
    Quantity a = quantity_of(got), b = quantity_of(wanted);
    if (a.is_number || b.is_number)
        return quantities_match(rules, a, b);
    if (json_typeof(got) != json_typeof(wanted) ||
        json_array_size(got) != json_array_size(wanted) ||
        json_object_size(got) != json_object_size(wanted))
        return false;
    if (json_is_string(got))
        return strings_match(rules, got, wanted);
    AUTO(buffer_clear) Buffer step = {0};
    for (size_t i = 0; i < json_array_size(got) && step.size == 0; i++)
        if (!value_matches(rules, json_array_get(got, i), json_array_get(wanted, i), place))
            buffer_printf(&step, "[%zu]", i);
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)got, key, member) {
        const json_t *other = json_object_get(wanted, key);
        if (other && value_matches(rules, member, other, place))
            continue;
        buffer_printf(&step, ".");
        text_append_escaped(&step, (Bytes){key, strnlen(key, MAX_SHOWN_KEY_BYTES)}, "");
        break;
    }
    if (step.size > 0)
        prefix(place, &step);
    return step.size == 0;
}
