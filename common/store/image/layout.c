#include "common/store/image/layout.h"

#include <fcntl.h>
#include <jansson.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/stat.h>

#include "common/base/io.h"
#include "common/base/text.h"
#include "common/store/image/catalog.h"
#include "common/store/image/layers.h"

enum { MAX_NESTED_INDEXES = 4 };

typedef struct LayoutReader {
    int dir_fd;
    const char *blob_folder;
    const char *tag;
    Arena *arena;
    const char *config_path;
    const char *config_digest; /* NULL in a `docker save`. */
    Strings layer_paths;
    Error *error;
} LayoutReader;

const char *layout_architecture(void) {
#if defined(__x86_64__)
    return "amd64";
#elif defined(__aarch64__)
    return "arm64";
#else
#error "Add this architecture's name."
#endif
}

int layout_open_file(int dir_fd, const char *path, Error *error) {
    /* `docker save` writes a layer that is repeated as a link to the first. */
    AUTO(close)
    int fd = tree_open(dir_fd, path, O_RDONLY | O_NONBLOCK | O_NOCTTY,
                       RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(error, "cannot read %s in the image", path);
    if (!S_ISREG(status.st_mode))
        return error_set(error, -EBADMSG, "%s in the image is not a regular file", path);
    return fd_take(&fd);
}

static const char *text_at(const json_t *object, const char *key) {
    return json_string_value(json_object_get(object, key));
}

/* Returns NULL on failure. `digest` and `raw` are optional. */
static json_t *read_json(const LayoutReader *reader, const char *path, const char *digest,
                         Bytes *raw) {
    AUTO(close) int fd = layout_open_file(reader->dir_fd, path, reader->error);
    AUTO(buffer_clear) Buffer text = {0};
    if (fd < 0)
        return NULL;
    json_t *json = NULL;
    if (fd_read_all(fd, IMAGE_MAX_JSON_BYTES, &text) < 0)
        error_set(reader->error, 0, "%s is unreadable or too large", path);
    else if (digest && !text_equal(digest_hex(digest), sha256_of(buffer_bytes(&text)).hex))
        error_set(reader->error, 0, "%s does not match its digest", path);
    else if (!(json = json_loadb(buffer_bytes(&text).data, text.size, 0, NULL)))
        error_set(reader->error, 0, "%s is not JSON", path);
    if (json && raw)
        *raw = arena_bytes(reader->arena, buffer_bytes(&text));
    return json;
}

static bool is_docker_save(const json_t *manifest) {
    return text_at(json_array_get(manifest, 0), "Config") != NULL;
}

static bool has_oci_marker(int dir_fd) {
    return faccessat(dir_fd, "oci-layout", F_OK, AT_SYMLINK_NOFOLLOW) == 0;
}

bool layout_is_at(int dir_fd) {
    json_auto_t *manifest =
        read_json(&(LayoutReader){.dir_fd = dir_fd}, "manifest.json", NULL, NULL);
    return has_oci_marker(dir_fd) || is_docker_save(manifest) ||
           json_object_get(manifest, "schemaVersion");
}

/* Returns NULL if the descriptor has no usable digest. */
static const char *blob_path(const LayoutReader *reader, const json_t *descriptor) {
    const char *hex = digest_hex(text_at(descriptor, "digest") ?: "");
    if (!hex)
        error_set(reader->error, 0, "a manifest names a part without a SHA-256 digest");
    return hex ? arena_printf(reader->arena, "%s%s", reader->blob_folder, hex) : NULL;
}

/* "3.11" and "python:3.11" both pick "library/python:3.11". */
static bool tag_matches(const char *tag, const char *name) {
    if (!name || !text_ends_with(name, tag))
        return false;
    size_t before = strlen(name) - strlen(tag);
    return before == 0 || strchr(":/", name[before - 1]);
}

static bool is_for_this_machine(const json_t *entry) {
    const json_t *platform = json_object_get(entry, "platform");
    return !platform || (text_equal(text_at(platform, "os"), "linux") &&
                         text_equal(text_at(platform, "architecture"), layout_architecture()));
}

static Strings names_of(Arena *arena, const json_t *entry) {
    static const char *const keys[] = {"io.containerd.image.name",
                                       "org.opencontainers.image.ref.name"};
    Strings names = {0};
    size_t index = 0;
    const json_t *name = NULL;
    json_array_foreach (json_object_get(entry, "RepoTags"), index, name)
        if (json_is_string(name))
            *LIST_ADD(arena, &names) = json_string_value(name);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (text_at(json_object_get(entry, "annotations"), keys[i]))
            *LIST_ADD(arena, &names) = text_at(json_object_get(entry, "annotations"), keys[i]);
    return names;
}

/* The one entry of an index that the tag and the platform leave, or NULL. */
static const json_t *choose(const LayoutReader *reader, const json_t *entries, const char *tag) {
    AUTO(buffer_clear) Buffer tags = {0};
    const json_t *chosen = NULL, *entry = NULL;
    bool is_ambiguous = false;
    size_t index = 0;
    json_array_foreach (entries, index, entry) {
        Strings names = names_of(reader->arena, entry);
        bool is_wanted = !tag;
        FOR_EACH (name, names) {
            buffer_printf(&tags, "%s%s", tags.size ? ", " : "", *name);
            is_wanted = is_wanted || tag_matches(tag, *name);
        }
        if (!is_wanted || !is_for_this_machine(entry))
            continue;
        /* Of a platform's variants, the first is the baseline. */
        bool is_same =
            json_equal(json_object_get(entry, "digest"), json_object_get(chosen, "digest"));
        bool is_variant = names.count == 0 && json_object_get(entry, "platform");
        is_ambiguous = is_ambiguous || (chosen && !is_same && !is_variant);
        chosen = chosen ?: entry;
    }
    if (is_ambiguous)
        error_set(reader->error, 0, "it holds several images (%.500s): add :TAG to pick one",
                  tags.data ?: "untagged");
    else if (!chosen)
        error_set(reader->error, 0, "it holds no image%s%s for linux/%s; its tags are: %.500s",
                  tag ? " " : "", tag ?: "", layout_architecture(), tags.data ?: "none");
    return is_ambiguous ? NULL : chosen;
}

static int take_docker_save(LayoutReader *reader, const json_t *manifest) {
    const json_t *entry = choose(reader, manifest, reader->tag), *path = NULL;
    size_t index = 0;
    reader->config_path = arena_text(reader->arena, text_at(entry, "Config") ?: "");
    json_array_foreach (json_object_get(entry, "Layers"), index, path)
        *LIST_ADD(reader->arena, &reader->layer_paths) =
            arena_text(reader->arena, json_string_value(path) ?: "");
    return entry ? 0 : -EBADMSG;
}

static int take_manifest(LayoutReader *reader, const json_t *manifest, unsigned depth) {
    const json_t *entries = json_object_get(manifest, "manifests");
    if (entries && depth < MAX_NESTED_INDEXES) {
        const json_t *entry = choose(reader, entries, depth == 0 ? reader->tag : NULL);
        const char *path = entry ? blob_path(reader, entry) : NULL;
        json_auto_t *inner = path ? read_json(reader, path, text_at(entry, "digest"), NULL) : NULL;
        return inner ? take_manifest(reader, inner, depth + 1) : -EBADMSG;
    }
    const json_t *config = json_object_get(manifest, "config"), *layer = NULL;
    size_t index = 0;
    reader->config_digest = arena_text(reader->arena, text_at(config, "digest"));
    reader->config_path = blob_path(reader, config);
    json_array_foreach (json_object_get(manifest, "layers"), index, layer) {
        const char *path = blob_path(reader, layer);
        if (!path)
            return -EBADMSG;
        *LIST_ADD(reader->arena, &reader->layer_paths) = path;
    }
    return reader->config_path ? 0 : -EBADMSG;
}

static int take_config(const LayoutReader *reader, Layout *layout) {
    json_auto_t *config =
        read_json(reader, reader->config_path, reader->config_digest, &layout->config);
    if (!config)
        return -EBADMSG;
    const char *system = text_at(config, "os") ?: "linux";
    const char *architecture = text_at(config, "architecture") ?: layout_architecture();
    if (!text_equal(system, "linux") || !text_equal(architecture, layout_architecture()))
        return error_set(reader->error, -EBADMSG, "it is for %s/%s, and this machine is linux/%s",
                         system, architecture, layout_architecture());

    const json_t *digests = json_object_get(json_object_get(config, "rootfs"), "diff_ids");
    size_t count = reader->layer_paths.count;
    if (count == 0 || count > IMAGE_MAX_LAYERS || json_array_size(digests) != count)
        return error_set(reader->error, -EBADMSG,
                         "its manifest has %zu layers and its configuration %zu; both need the "
                         "same 1 to %d",
                         count, json_array_size(digests), IMAGE_MAX_LAYERS);
    for (size_t i = 0; i < count; i++) {
        const char *hex = digest_hex(json_string_value(json_array_get(digests, i)) ?: "");
        if (!hex)
            return error_set(reader->error, -EBADMSG, "layer %zu has no SHA-256 digest", i + 1);
        *LIST_ADD(reader->arena, &layout->layers) =
            (LayoutLayer){reader->layer_paths.items[i], arena_text(reader->arena, hex)};
    }
    return 0;
}

int layout_read(int dir_fd, const char *tag, Arena *arena, Layout *out, Error *error) {
    LayoutReader reader = {dir_fd, "", tag, arena, .error = error};
    /* Docker writes both forms, and its own names the platform whose layers it included. */
    json_auto_t *manifest = read_json(&reader, "manifest.json", NULL, NULL);
    if (!is_docker_save(manifest) && has_oci_marker(dir_fd)) {
        reader.blob_folder = "blobs/sha256/";
        json_decref(manifest);
        manifest = read_json(&reader, "index.json", NULL, NULL);
    }
    if (!manifest)
        return -EBADMSG;
    Layout layout = {0};
    int code = is_docker_save(manifest) ? take_docker_save(&reader, manifest)
                                        : take_manifest(&reader, manifest, 0);
    if (code == 0)
        code = take_config(&reader, &layout);
    if (code == 0)
        *out = layout;
    return code;
}
