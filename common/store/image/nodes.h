/*
 * An image's tree in memory: its names, links, owners and modes, without content. The unpacker
 * resolves a layer's paths here, so that on disk it never follows a link and never needs the
 * layers below. A layer's listing records its changes, each as "MODE UID GID", the path and a
 * link's target, with a NUL after each of the three. A mode of 0 is a removal.
 */
#pragma once

#include <sys/stat.h>

#include "common/base/memory.h"

typedef struct Node Node;

struct Node {
    const char *name;
    const char *path; /* Through no link. Empty for the root. */
    Node *parent;
    void *children;
    unsigned depth;
    mode_t mode; /* 0 once it has been removed. */
    uid_t uid;
    gid_t gid;
    const char *target;
    bool is_below;   /* The layers below show something at this path. */
    bool is_written; /* This layer has it on disk. */
};

/* A zeroed Nodes has to be loaded first. */
typedef struct Nodes {
    Arena arena;
    Node root;
} Nodes;

/* Takes the listings of the layers below, lowest first. Returns -EBADMSG if they are damaged. */
int nodes_load(Nodes *nodes, Bytes listings);
void nodes_clear(Nodes *nodes);

/* Adds a name that is missing, as a removed one. Returns NULL for a path that is too long or deep.
 */
Node *nodes_child(Nodes *nodes, Node *folder, Bytes name);

typedef void NodeVisitor(Node *node, void *context);
/* In the order of their names, removed ones included. */
void node_visit_children(const Node *folder, NodeVisitor *visit, void *context);
void node_add_to_listing(const Node *node, Buffer *listing);
