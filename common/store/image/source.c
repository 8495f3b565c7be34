#include "common/store/image/source.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "common/base/text.h"

/* `text` without the prefix, if it has it. */
static const char *after(const char *text, const char *prefix) {
    return text_starts_with(text, prefix) ? text + strlen(prefix) : text;
}

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

/* PATH or PATH:TAG, where either may hold further colons. */
static bool find_path(const char *text, Arena *arena, ImageSource *out) {
    if (text_equal(text, "-") || exists(text)) {
        *out = (ImageSource){.path = text};
        return true;
    }
    for (const char *colon = text; (colon = strchr(colon, ':')); colon++) {
        const char *path = arena_bytes(arena, (Bytes){text, (size_t)(colon - text)}).data;
        if (exists(path)) {
            *out = (ImageSource){.path = path, .tag = colon + 1};
            return true;
        }
    }
    return false;
}

static bool looks_like_path(const char *text) {
    return !isalnum((unsigned char)text[0]) ||
           (!strstr(text, "@sha256:") && fnmatch("*.@(tar|tgz)?([.:]*)", text, FNM_EXTMATCH) == 0);
}

/* As in Docker, a digest overrides a tag. skopeo refuses to take both. */
static const char *without_spare_tag(const char *reference, Arena *arena) {
    const char *name = strrchr(reference, '/') ?: reference, *digest = strchr(name, '@');
    if (!digest)
        return reference;
    name += strcspn(name, ":@");
    return arena_printf(arena, "%.*s%s", (int)(name - reference), reference, digest);
}

/* It has a tag, a digest, or a host with a dot. */
static bool looks_like_reference(const char *text) {
    return !looks_like_path(text) && !strstr(text, "://") &&
           (strchr(text, ':') || (strchr(text, '/') && strcspn(text, ".") < strcspn(text, "/")));
}

int image_source_parse(const char *text, Arena *arena, ImageSource *out, Error *error) {
    const char *path = after(after(after(text, "oci:"), "oci-archive:"), "docker-archive:");
    const char *reference = after(text, "docker://");
    /* "python:3.11" is a reference, even beside a folder called python. */
    if (reference != text || (path == text && !exists(text) && looks_like_reference(text))) {
        *out = (ImageSource){.reference = without_spare_tag(reference, arena)};
        return 0;
    }
    if (find_path(path, arena, out))
        return 0;
    return error_set(error, -ENOENT, "there is no such file or folder%s",
                     path != text || looks_like_path(text)
                         ? ""
                         : "; for a registry, write NAME:TAG or docker://NAME");
}
