/* Whatever a layer says, the next one can read its listing. And no listing leads out of the tree.
 */
#include <archive.h>
#include <assert.h>
#include <fcntl.h>
#include <string.h>

#include "common/store/image/nodes.h"
#include "common/store/image/unpack.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_path(Node *node, void *context) {
    assert(*node->name && strcmp(node->name, "..") != 0 && !strchr(node->name, '/'));
    node_visit_children(node, check_path, context);
}

static int load(Bytes listings) {
    Nodes nodes = {0};
    int code = nodes_load(&nodes, listings);
    node_visit_children(&nodes.root, check_path, NULL);
    nodes_clear(&nodes);
    return code;
}

/* Adds to `listings` if it is unpacked. */
static void unpack(Bytes archive, Buffer *listings) {
    char folder[] = "/tmp/mayfly-fuzz-XXXXXX";
    AUTO(close) int fd = open(mkdtemp(folder) ?: "", O_RDONLY | O_CLOEXEC);
    assert(fd >= 0);
    struct archive *tar = archive_read_new();
    archive_read_support_format_tar(tar);
    LayerUnpacking layer = {{1 << 20, 300}, buffer_bytes(listings)};
    if (archive_read_open_memory(tar, archive.data, archive.size) == ARCHIVE_OK &&
        layer_unpack(tar, fd, &layer, NULL) == 0) {
        buffer_append(listings, buffer_bytes(&layer.listing).data, layer.listing.size);
        assert(load(buffer_bytes(listings)) == 0);
    }
    archive_read_free(tar);
    buffer_clear(&layer.listing);
    buffer_clear(&layer.owners);
    tree_remove(AT_FDCWD, folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Bytes input = {(const char *)data, size};
    AUTO(buffer_clear) Buffer listings = {0};
    load(input);
    unpack(input, &listings);
    if (listings.size > 0)
        unpack(input, &listings);
    return 0;
}
