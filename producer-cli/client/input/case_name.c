#include "producer-cli/client/input/case_name.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define JOINERS "_- ."

static const char *const role_words[][11] = {
    [CASE_INPUT] = {"in", "inp", "input", "inputs"},
    [CASE_ANSWER] = {"out", "output", "outputs", "ans", "answer", "answers", "expected", "ok",
                     "sol", "expected_output"},
};

static CaseRole role_of(const char *word, size_t size) {
    for (CaseRole role = CASE_INPUT; role < CASE_NEITHER; role++)
        for (const char *const *known = role_words[role]; *known; known++)
            if (strlen(*known) == size && strncasecmp(*known, word, size) == 0)
                return role;
    return CASE_NEITHER;
}

static void cut(char *from, const char *to) {
    memmove(from, to, strlen(to) + 1);
}

/* "1.in", "task.in.1", and Polygon's "01" with "01.a". */
static CaseRole take_ending(char *name) {
    char *rest = name + strspn(name, DIGITS);
    if (rest > name && strcasecmp(rest, ".a") == 0) {
        *rest = '\0';
        return CASE_ANSWER;
    }
    for (char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        char *end = strchrnul(dot + 1, '.');
        CaseRole role = role_of(dot + 1, (size_t)(end - dot - 1));
        if (role != CASE_NEITHER &&
            (!*end || (isdigit((unsigned char)end[1]) && !strchr(end + 1, '.')))) {
            cut(dot, end);
            return role;
        }
    }
    return CASE_NEITHER;
}

/* "input07", "07_in". With a `wanted` role, only a word for that one. */
static CaseRole take_word(char *name, CaseRole wanted) {
    size_t size = strlen(name);
    for (size_t n = size; n > 0; n--) {
        CaseRole head = isalpha((unsigned char)name[n]) ? CASE_NEITHER : role_of(name, n);
        char *last = name + size - n;
        CaseRole tail =
            n < size && !isalpha((unsigned char)last[-1]) ? role_of(last, n) : CASE_NEITHER;
        if (head != CASE_NEITHER && (wanted == CASE_NEITHER || head == wanted)) {
            cut(name, name + n + strspn(name + n, JOINERS));
            return head;
        }
        if (tail != CASE_NEITHER && (wanted == CASE_NEITHER || tail == wanted)) {
            while (last > name && strchr(JOINERS, last[-1]))
                last--;
            *last = '\0';
            return tail;
        }
    }
    return wanted;
}

CaseName case_name_of(const char *path, Arena *arena) {
    char *whole = (char *)arena_text(arena, path);
    char *name = whole;
    CaseRole of_folder = CASE_NEITHER;
    for (char *slash; (slash = strchr(name, '/'));) {
        CaseRole role = role_of(name, (size_t)(slash - name));
        if (role == CASE_NEITHER) {
            name = slash + 1;
        } else {
            of_folder = role;
            cut(name, slash + 1);
        }
    }
    char *ending = strrchr(name, '.');
    if (ending && strcasecmp(ending, ".md") == 0)
        return (CaseName){CASE_NEITHER};
    bool is_text = ending && strcasecmp(ending, ".txt") == 0;
    if (is_text)
        *ending = '\0';
    CaseRole role = take_ending(name);
    role = role == CASE_NEITHER ? of_folder : role;
    const char *close = arena_text(arena, whole);
    if (role != CASE_NEITHER || is_text || !ending)
        role = take_word(name, role);
    if (role == CASE_NEITHER && !ending && name[0] && !name[strspn(name, DIGITS)])
        role = CASE_INPUT;
    if (!name[0] && name > whole)
        name[-1] = '\0';
    return (CaseName){role, close, whole};
}

int case_name_compare(const char *a, const char *b) {
    const char *x = a;
    const char *y = b;
    int order = 0;
    while (order == 0 && (*x || *y)) {
        if (isdigit((unsigned char)*x) && isdigit((unsigned char)*y)) {
            x += strspn(x, "0");
            y += strspn(y, "0");
            size_t x_size = strspn(x, DIGITS);
            size_t y_size = strspn(y, DIGITS);
            order = x_size == y_size ? strncmp(x, y, x_size) : x_size < y_size ? -1 : 1;
            x += x_size;
            y += y_size;
        } else {
            order = tolower((unsigned char)*x++) - tolower((unsigned char)*y++);
        }
    }
    return order ? order : strcmp(a, b);
}
