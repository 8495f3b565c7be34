/*
 * A warm job's last exit handler. Python's own ending frees every object, and so copies most of the
 * template's pages, which takes longer than a short job. If the job has left nothing to finalize
 * and its exit code is known to be 0, the process ends here instead. If it has left something, the
 * template's frozen objects are thawed, since they may hold it. This is in C so that a job's tracer
 * does not see it.
 */
#include "worker/jail/runtime/kit/ending.h"

#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "worker/jail/must.h"

#define EXPORTED __attribute__((visibility("default")))
#define TYPE_OF_TYPES (1UL << 31)

/* From Python's stable ABI, which the interpreter that loads this library exports. */
// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier, cert-dcl*)
extern char PyCFunction_Type, _PyWeakref_RefType, _PyWeakref_ProxyType,
    _PyWeakref_CallableProxyType, _Py_NoneStruct;
void *PyCFunction_GetSelf(void *function);
void *PyEval_GetFrame(void);
void *PyObject_CallObject(void *callable, void *arguments);
void *PyObject_CallMethod(void *object, const char *name, const char *format, ...);
void *PyObject_GetAttrString(void *object, const char *name);
void *PySys_GetObject(const char *name);
void *PyType_GetSlot(void *type, int slot);
unsigned long PyType_GetFlags(void *type);
int PyType_IsSubtype(void *type, void *base);
ssize_t PyList_Size(void *list);
void *PyList_GetItem(void *list, ssize_t index);
void *PyErr_Occurred(void);
void PyErr_Clear(void);
void Py_DecRef(void *object);
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier, cert-dcl*)

enum { SLOT_FINALIZE = 80, FIRST_FD = 3, FDS = 125 };

/* Returns true in a child, which has to go on as if it had a script. */
EXPORTED bool ending_rehearse(void);
/* `young` is an object that the collector tracks, and that was made after the freeze. */
EXPORTED void ending_allow_shortcut(void *young);
/* Takes gc.get_objects, which lists only what is not frozen, and gc.unfreeze. */
EXPORTED void ending_run(void *get_objects, void *unfreeze);

static const char *const stream_names[] = {"stdout", "stderr"};
static void *streams[COUNT_OF(stream_names)];
static void *witness; /* NULL if there is to be no shortcut. */

/*
 * Up to 3.12, Python exits from within the script's run for a SystemExit, and otherwise after it.
 * So the depth of the stack tells the two apart, where nothing that a program can touch does.
 */
static void *plain_depth, **rehearsal;

bool ending_rehearse(void) {
    rehearsal =
        mmap(NULL, sizeof(void *), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pid = must(rehearsal == MAP_FAILED ? -1 : fork(), "start a process");
    if (pid == 0) /* Python cannot open the script, and so ends as it would after it. */
        return must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0}), "set a resource limit") == 0;
    must(waitpid(pid, NULL, 0), "wait for a process");
    plain_depth = *rehearsal;
    must(munmap((void *)TAKE(rehearsal), sizeof(void *)), "unmap memory");
    return false;
}

void ending_allow_shortcut(void *young) {
    witness = young;
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = PySys_GetObject(stream_names[i]);
}

/* The first could hide an error. The second can set the exit code even when it is caught. */
void ending_read_script(const void *text, size_t size) {
    static const char *const words[] = {"last_type", "KeyboardInterrupt"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (memmem(text, size, words[i], strlen(words[i])))
            witness = NULL;
}

/* An extension's object, such as a database, may finish its file when it is freed. */
static bool has_open_files(void) {
    struct pollfd fds[FDS];
    for (int i = 0; i < FDS; i++)
        fds[i] = (struct pollfd){FIRST_FD + i};
    bool found = poll(fds, FDS, 0) < 0;
    for (int i = 0; i < FDS; i++)
        found |= fds[i].revents != POLLNVAL;
    return found;
}

/* An object begins with its count of references and its type. */
static void *type_of(void *object) {
    return ((void **)object)[1];
}

/* Abstract classes forget their subclasses by a function that is bound to a weak reference. */
static bool may_call_back(void *object) {
    void *type = type_of(object);
    if (type != &_PyWeakref_RefType)
        return type == &_PyWeakref_ProxyType || type == &_PyWeakref_CallableProxyType ||
               PyType_IsSubtype(type, &_PyWeakref_RefType);
    void *callback = PyObject_GetAttrString(object, "__callback__");
    void *bound =
        callback && type_of(callback) == &PyCFunction_Type ? PyCFunction_GetSelf(callback) : NULL;
    Py_DecRef(callback);
    return callback != &_Py_NoneStruct && !(bound && type_of(bound) == &_PyWeakref_RefType);
}

/* Before 3.10, Python refuses to tell of its own types. */
static bool may_have_finalizers(void *get_objects) {
    void *objects = PyObject_CallObject(get_objects, NULL);
    bool found = !objects, has_witness = false;
    for (ssize_t i = 0; !found && i < PyList_Size(objects); i++) {
        void *object = PyList_GetItem(objects, i), *type = type_of(object);
        bool is_class = PyType_GetFlags(type) & TYPE_OF_TYPES;
        found = PyType_GetSlot(type, SLOT_FINALIZE) ||
                (is_class && PyType_GetSlot(object, SLOT_FINALIZE)) || may_call_back(object) ||
                PyErr_Occurred();
        has_witness |= object == witness;
    }
    PyErr_Clear();
    Py_DecRef(objects);
    if (!has_witness) /* The job has frozen objects of its own. */
        witness = NULL;
    return found;
}

static bool flush_streams(void) {
    bool is_done = true;
    for (size_t i = 0; is_done && i < COUNT_OF(streams); i++)
        is_done = PySys_GetObject(stream_names[i]) == streams[i] &&
                  PyObject_CallMethod(streams[i], "flush", NULL);
    PyErr_Clear();
    return is_done;
}

void ending_run(void *get_objects, void *unfreeze) {
    void *depth = __builtin_frame_address(0);
    if (rehearsal) {
        *rehearsal = depth;
        _exit(EXIT_SUCCESS);
    }
    /* With a frame, the job has called its exit handlers itself, and goes on. */
    if (PyEval_GetFrame() || has_open_files() || may_have_finalizers(get_objects))
        Py_DecRef(PyObject_CallObject(unfreeze, NULL));
    else if (witness && depth == plain_depth && !PySys_GetObject("last_type") && flush_streams())
        exit(EXIT_SUCCESS);
}
