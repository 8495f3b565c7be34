#include "common/store/image/unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <string.h>

#include "common/base/text.h"
#include "common/store/image/nodes.h"

#define WHITEOUT ".wh."
#define WHITEOUT_OPAQUE ".wh..wh..opq"

enum { MAX_LINK_HOPS = 40, LAST_ID = 65535, NOBODY = 65534 };

/* The first failure stays in `code`, and ends the unpacking. */
typedef struct LayerWriter {
    LayerUnpacking *layer;
    TreeRules rules;
    struct archive *tar;
    int root_fd;
    Nodes nodes;
    const char *path; /* Of the entry at hand. */
    unsigned hops;
    int code;
    Error *error;
} LayerWriter;

static void *refuse(LayerWriter *writer, const char *cause) {
    if (writer->code == 0)
        writer->code =
            error_set(writer->error, -EBADMSG, "cannot unpack %s: %s", writer->path, cause);
    return NULL;
}

static void check(LayerWriter *writer, int result, const Node *node) {
    if (result < 0 && writer->code == 0)
        writer->code = error_errno(writer->error, "cannot unpack %s", node->path);
}

/* Where the mode differs from this, or the owner is not root, the list of owners says so. */
static mode_t mode_on_disk(const LayerWriter *writer, const Node *node) {
    if (S_ISLNK(node->mode))
        return node->mode & ALLPERMS;
    mode_t group_write = writer->layer->has_private_group ? node->mode & S_IWGRP : 0;
    return (S_ISDIR(node->mode) || node->mode & 0111 ? 0755 : 0644) | group_write;
}

static int open_written(const LayerWriter *writer, const Node *folder) {
    return tree_open(writer->root_fd, folder->depth ? folder->path : ".", O_RDONLY | O_DIRECTORY,
                     RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

/* Opens this layer's own part of a folder, and makes it if need be. */
static int open_folder(LayerWriter *writer, Node *folder) {
    if (!folder->is_written) {
        AUTO(close) int parent_fd = open_folder(writer, folder->parent);
        check(writer, mkdirat(parent_fd, folder->name, 0700), folder);
        folder->is_written = true;
    }
    int fd = open_written(writer, folder);
    check(writer, fd, folder);
    return fd;
}

static Node *find_child(LayerWriter *writer, Node *folder, Bytes name) {
    return nodes_child(&writer->nodes, folder, name)
               ?: refuse(writer, "its path is too long or too deep");
}

/* Makes the folders that the archive did not list. */
static Node *find_folder(LayerWriter *writer, Node *from, const char *path, const char *end) {
    Node *node = *path == '/' ? &writer->nodes.root : from;
    for (size_t size; node && path < end; path += size + 1) {
        size = strcspn(path, "/");
        if (size <= 2 && strspn(path, ".") >= size) {
            node = size == 2 ? node->parent : node;
            continue;
        }
        node = find_child(writer, node, (Bytes){path, size});
        if (node && !node->mode) {
            writer->code =
                writer->code ?: tree_count(&writer->rules, &writer->layer->used, 0, writer->error);
            *node = (Node){node->name,
                           node->path,
                           node->parent,
                           node->children,
                           node->depth,
                           S_IFDIR | 0755,
                           .is_below = node->is_below};
            AUTO(close) int fd = open_folder(writer, node);
        } else if (node && S_ISLNK(node->mode) && writer->hops++ < MAX_LINK_HOPS) {
            node = find_folder(writer, node->parent, node->target, strchr(node->target, '\0'));
        }
        if (node && (writer->code < 0 || !S_ISDIR(node->mode)))
            return refuse(writer, "its path leads through a file, or a loop of links");
    }
    return node;
}

/* Follows every link but the last. */
static Node *find(LayerWriter *writer, const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    writer->hops = 0;
    Node *folder = find_folder(writer, &writer->nodes.root, path, name);
    return folder ? find_child(writer, folder, bytes_of(name)) : NULL;
}

static void mark_removed(Node *node, void *context) {
    if (node->mode)
        node_visit_children(node, mark_removed, context);
    node->mode = 0;
    node->is_written = false;
}

static void remove_node(LayerWriter *writer, Node *node) {
    if (!node->mode)
        return;
    AUTO(close) int dir_fd = open_folder(writer, node->parent);
    errno = node->is_written ? -tree_remove(dir_fd, node->name) : 0;
    check(writer, errno ? -1 : 0, node);
    mark_removed(node, NULL);
}

/* Removes what earlier layers put there. A whiteout may come after its own layer's files. */
static void hide(Node *node, void *writer) {
    if (node->is_written)
        node_visit_children(node, hide, writer);
    else
        remove_node(writer, node);
}

static void apply_whiteout(LayerWriter *writer, const Node *whiteout) {
    const char *name = whiteout->name + strlen(WHITEOUT);
    AUTO(close) int fd = open_folder(writer, whiteout->parent);
    Node *hidden = NULL;
    if (text_equal(whiteout->name, WHITEOUT_OPAQUE))
        hidden = whiteout->parent;
    else if (strlen(name) <= 2 && strspn(name, ".") == strlen(name))
        refuse(writer, "the whiteout names no file");
    else
        hidden = find_child(writer, whiteout->parent, bytes_of(name));
    if (hidden)
        hide(hidden, writer);
}

static void write_file(LayerWriter *writer, int dir_fd, const Node *node,
                       struct archive_entry *entry) {
    AUTO(close) int fd = openat(dir_fd, node->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    check(writer, fd, node);
    writer->code =
        writer->code
            ?: tree_write_file(writer->tar, entry, fd, mode_on_disk(writer, node), writer->error);
    char magic[SELFMAG];
    writer->layer->programs += node->mode & 0111 && pread(fd, magic, SELFMAG, 0) == SELFMAG &&
                               memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static void write_hard_link(LayerWriter *writer, Node *node, const char *raw_target) {
    char path[PATH_MAX];
    writer->code = tree_clean_path(&writer->rules, raw_target, path, writer->error);
    const Node *target = writer->code == 0 && *path ? find(writer, path) : NULL;
    if (target == node)
        return;
    remove_node(writer, node);
    if (!target || !target->is_written || S_ISDIR(target->mode) || !S_ISDIR(node->parent->mode)) {
        refuse(writer, "it is a hard link to no file of its own layer");
        return;
    }
    AUTO(close) int dir_fd = open_folder(writer, node->parent);
    check(writer, linkat(writer->root_fd, target->path, dir_fd, node->name, 0), node);
    node->mode = target->mode;
    node->uid = target->uid;
    node->gid = target->gid;
    node->target = target->target;
    node->is_written = true;
}

static unsigned id_in_jail(la_int64_t id) {
    return id >= 0 && id <= LAST_ID ? (unsigned)id : NOBODY;
}

/* Folders merge; anything else is replaced. */
static void write_entry(LayerWriter *writer, Node *node, struct archive_entry *entry) {
    mode_t type = archive_entry_filetype(entry);
    const char *target = archive_entry_symlink(entry);
    if (type != AE_IFDIR || !S_ISDIR(node->mode))
        remove_node(writer, node);
    if (type != AE_IFDIR && type != AE_IFREG && (type != AE_IFLNK || !target))
        return;
    node->mode = type | (type == AE_IFLNK ? 0777 : archive_entry_perm(entry) & ALLPERMS);
    node->uid = id_in_jail(archive_entry_uid(entry));
    node->gid = id_in_jail(archive_entry_gid(entry));
    node->target = arena_text(&writer->nodes.arena, target);
    AUTO(close) int dir_fd = open_folder(writer, type == AE_IFDIR ? node : node->parent);
    if (type == AE_IFREG)
        write_file(writer, dir_fd, node, entry);
    else if (type == AE_IFLNK)
        check(writer, symlinkat(target, dir_fd, node->name), node);
    node->is_written = true;
}

static void take_entry(LayerWriter *writer, struct archive_entry *entry) {
    char path[PATH_MAX];
    uint64_t bytes = (uint64_t)archive_entry_size(entry);
    writer->code =
        tree_clean_path(&writer->rules, archive_entry_pathname(entry), path, writer->error)
            ?: tree_count(&writer->rules, &writer->layer->used, bytes, writer->error);
    writer->path = path;
    Node *node = writer->code == 0 && *path ? find(writer, path) : NULL;
    if (node && text_starts_with(node->name, WHITEOUT))
        apply_whiteout(writer, node);
    else if (node && archive_entry_hardlink(entry))
        write_hard_link(writer, node, archive_entry_hardlink(entry));
    else if (node)
        write_entry(writer, node, entry);
    writer->path = NULL;
}

/*
 * Each name that is gone gets a whiteout of its own. Marking a whole folder as opaque would take
 * an attribute that only root can set.
 */
static void finish(Node *node, void *context) {
    LayerWriter *writer = context;
    LayerUnpacking *layer = writer->layer;
    if (!node->mode && node->is_below && node->parent->is_written) {
        AUTO(close) int dir_fd = open_written(writer, node->parent);
        if (mknodat(dir_fd, node->name, S_IFCHR, 0) < 0 && writer->code == 0)
            writer->code = error_errno(
                writer->error, "cannot remove %s (state-dir must not be on overlayfs)", node->path);
        node_add_to_listing(node, &layer->listing);
    }
    if (!node->mode)
        return;
    if (node->is_written)
        node_add_to_listing(node, &layer->listing);
    if (node->uid || node->gid || (node->mode & ALLPERMS) != mode_on_disk(writer, node)) {
        buffer_printf(&layer->owners, "%u %u %o /", node->uid, node->gid, node->mode);
        buffer_append(&layer->owners, node->path, strlen(node->path) + 1);
    }
    if (!S_ISDIR(node->mode))
        return;
    if (node->is_written) {
        AUTO(close) int fd = open_written(writer, node);
        check(writer, fchmod(fd, mode_on_disk(writer, node)), node);
    }
    node_visit_children(node, finish, writer);
}

int layer_unpack(struct archive *tar, int dir_fd, LayerUnpacking *layer, Error *error) {
    LayerWriter writer = {
        layer, {.limit = layer->limit, .is_rootfs = true}, tar, dir_fd, .error = error};
    if (nodes_load(&writer.nodes, layer->below) < 0)
        writer.code = error_set(error, -EIO, "a layer below it is damaged");
    for (struct archive_entry *entry; writer.code == 0 && tar;) {
        writer.code = tree_next_entry(tar, &entry, error);
        if (!entry)
            break;
        take_entry(&writer, entry);
    }
    if (writer.code == 0)
        node_visit_children(&writer.nodes.root, finish, &writer);
    /* Every layer lists the owners of all below it, so a small one can take much room. */
    if (writer.code == 0)
        writer.code = tree_count(&writer.rules, &layer->used,
                                 layer->listing.size + layer->owners.size, error);
    nodes_clear(&writer.nodes);
    return writer.code;
}
