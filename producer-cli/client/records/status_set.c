#include "producer-cli/client/records/status_set.h"

#include <ctype.h>
#include <string.h>

#include "common/base/text.h"

static int add(StatusSet *set, char *word, Error *error) {
    for (char *c = word; *c; c++)
        *c = (char)(*c == '-' ? '_' : tolower((unsigned char)*c));
    AUTO(buffer_clear) Buffer known = {0};
    uint32_t bits = text_equal(word, "not_ok") ? ~(1U << STATUS_OK) : 0;
    for (unsigned status = 0; status < STATUS_COUNT; status++) {
        bits |= text_equal(word, status_name(status)) ? 1U << status : 0;
        buffer_printf(&known, "%s, ", status_name(status));
    }
    set->bits |= bits;
    return bits ? 0
                : error_set(error, -EINVAL, "'%.60s' is not a status; use %sor not-ok", word,
                            known.data);
}

int status_set_parse(StatusSet *set, Strings texts, Error *error) {
    FOR_EACH (text, texts) {
        AUTO(free) char *copy = xstrdup(*text);
        for (char *rest = copy, *word; (word = strsep(&rest, ","));)
            if (add(set, word + strspn(word, " "), error) < 0)
                return -EINVAL;
    }
    return 0;
}
