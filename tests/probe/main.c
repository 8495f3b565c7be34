#include <string.h>

#include "tests/probe/probe.h"

static const Verb *find_verb(const char *name, size_t size) {
    const Verb *tables[] = {look_verbs, call_verbs, exhaust_verbs};
    for (size_t i = 0; i < COUNT_OF(tables); i++)
        for (const Verb *verb = tables[i]; verb->name; verb++)
            if (strlen(verb->name) == size && memcmp(verb->name, name, size) == 0)
                return verb;
    return NULL;
}

static void print_escaped(const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) {
        unsigned char c = (unsigned char)text[i];
        printf(c < ' ' || c > '~' || c == '"' || c == '\\' ? "\\u%04x" : "%c", c);
    }
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        size_t name_size = strcspn(argv[i], ":");
        const Verb *verb = find_verb(argv[i], name_size);
        AUTO(free) char *text = NULL;
        size_t size = 0;
        FILE *out = verb ? open_memstream(&text, &size) : NULL;
        if (!out) {
            fprintf(stderr, "probe: cannot do %s\n", argv[i]);
            return 2;
        }
        const char *argument = argv[i] + name_size + (argv[i][name_size] == ':');
        const char *error = verb->run(argument, out) < 0 ? strerrorname_np(errno) : "";
        fclose(out);
        printf("{\"step\": \"%s\", \"error\": \"%s\", \"text\": \"", argv[i], error);
        print_escaped(text, size);
        puts("\"}");
        fflush(stdout);
    }
    return 0;
}
