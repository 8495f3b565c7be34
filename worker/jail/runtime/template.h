/*
 * Warm templates: interpreters that have loaded their modules, and from which jobs are forked.
 *
 * A template has a host uid of its own, no capabilities, no network, and only its image for files.
 * That uid creates the user namespaces of its jails, which lets its children enter them. It is sent
 * descriptors of an empty jail and nothing else: the child learns of its job once it is confined.
 */
#pragma once

#include "worker/jail/cgroup/cgroup.h"
#include "worker/jail/inside/command.h"
#include "worker/jail/launcher/launcher.h"

enum { TEMPLATES_MAX = 16 };

typedef struct Template {
    JailKind kind; /* Cold for a free entry. */
    pid_t pid;     /* 0 once it has died. */
    uid_t uid;
    int claim; /* On the uid. Keepers inherit it, so it outlasts the template's jails. */
    int socket;
    uint64_t started_us, used_us;
} Template;

typedef struct Templates {
    Template entries[TEMPLATES_MAX];
} Templates;

/* Starts one if need be. Returns NULL, so that the job runs cold, if one died lately or all are in
 * use. */
const Template *templates_get(Templates *templates, const Launcher *launcher, const JailKind *kind,
                              int root);
/* Ends those of one image, or all for NULL. Their jobs go on. */
void templates_drop(Templates *templates, const char *image);
void templates_note_exit(Templates *templates, pid_t pid);

bool template_is_alive(const Template *template);
/* In init: has the job's process made ahead. Returns false if the template does not answer. */
bool template_fork(const Template *template, const Cgroup *cgroup, JobProcess *command);
