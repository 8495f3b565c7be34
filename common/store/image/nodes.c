#include "common/store/image/nodes.h"

#include <limits.h>
#include <search.h>
#include <string.h>

#include "common/store/tree.h"

typedef struct NodeVisit {
    NodeVisitor *visit;
    void *context;
} NodeVisit;

static int compare_nodes(const void *a, const void *b) {
    return strcmp(((const Node *)a)->name, ((const Node *)b)->name);
}

Node *nodes_child(Nodes *nodes, Node *folder, Bytes name) {
    char text[NAME_MAX + 1] = "";
    if (name.size > NAME_MAX || folder->depth == TREE_MAX_DEPTH ||
        strlen(folder->path) + name.size + 2 >= PATH_MAX)
        return NULL;
    memcpy(text, name.data, name.size);
    Node **found = tfind(&(Node){text}, &folder->children, compare_nodes);
    if (found)
        return *found;
    Node *node = arena_alloc(&nodes->arena, 1, sizeof *node);
    const char *path =
        arena_printf(&nodes->arena, "%s%s%s", folder->path, folder->depth ? "/" : "", text);
    *node = (Node){strchr(path, '\0') - strlen(text), path, folder, .depth = folder->depth + 1};
    if (!tsearch(node, &folder->children, compare_nodes))
        abort();
    return node;
}

static void on_walk(const void *item, VISIT which, void *context) {
    const NodeVisit *visit = context;
    if (which == postorder || which == leaf)
        visit->visit(*(Node *const *)item, visit->context);
}

void node_visit_children(const Node *folder, NodeVisitor *visit, void *context) {
    twalk_r(folder->children, on_walk, &(NodeVisit){visit, context});
}

static void forget_children(void *item) {
    Node *node = item;
    tdestroy(TAKE(node->children), forget_children);
}

void node_add_to_listing(const Node *node, Buffer *listing) {
    buffer_printf(listing, "%o %u %u", node->mode, node->uid, node->gid);
    const char *texts[] = {"", node->path, S_ISLNK(node->mode) ? node->target : ""};
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        buffer_append(listing, texts[i], strlen(texts[i]) + 1);
}

static const char *take_text(Bytes *rest) {
    const char *text = rest->data, *end = rest->size ? memchr(text, 0, rest->size) : NULL;
    if (end)
        *rest = (Bytes){end + 1, rest->size - (size_t)(end + 1 - text)};
    return end ? text : NULL;
}

int nodes_load(Nodes *nodes, Bytes listings) {
    nodes->root = (Node){"", "", &nodes->root, .mode = S_IFDIR | 0755, .is_written = true};
    while (listings.size > 0) {
        char *numbers = (char *)take_text(&listings);
        const char *path = take_text(&listings), *target = take_text(&listings);
        Node *node = target && *path ? &nodes->root : NULL;
        for (size_t size; node && *path; path += size + (path[size] == '/')) {
            size = strcspn(path, "/");
            bool is_name = size > 2 || strspn(path, ".") < size;
            node = is_name && S_ISDIR(node->mode) ? nodes_child(nodes, node, (Bytes){path, size})
                                                  : NULL;
        }
        if (!node)
            return -EBADMSG;
        node->mode = (mode_t)strtoul(numbers, &numbers, 8);
        node->uid = (uid_t)strtoul(numbers, &numbers, 10);
        node->gid = (gid_t)strtoul(numbers, NULL, 10);
        node->target = *target ? arena_text(&nodes->arena, target) : "";
        node->is_below = node->mode != 0;
        if (!S_ISDIR(node->mode))
            forget_children(node);
    }
    return 0;
}

void nodes_clear(Nodes *nodes) {
    forget_children(&nodes->root);
    arena_clear(&nodes->arena);
}
