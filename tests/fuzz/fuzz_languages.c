/* An operator's languages file, and the #! line of a script. */
#include "common/languages/language.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    AUTO(languages_clear) Languages languages = {0};
    Bytes text = {size > 0 ? (const char *)data : "", size};
    if (languages_parse(&languages, "fuzz", text, &(Error){0}) < 0)
        return 0;
    FOR_EACH (language, languages.all)
        FOR_EACH (word, language->run)
            language_fill(*word, language->env, &languages.arena);
    language_of_script(&languages, "script.a", text);
    return 0;
}
