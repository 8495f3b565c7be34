/*
 * A warm job's last exit handler. Python's collections at exit finalize only objects that are not
 * frozen, and those of the template may hold the job's. But thawing them has each collection copy
 * and walk the whole heap, which takes longer than a short job. So they are thawed only if the job
 * has left something to finalize. This is in C so that a job's tracer does not see it.
 */
#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* From Python's stable ABI, which the interpreter that loads this library exports. */
// NOLINTBEGIN(readability-identifier-naming)
void *PyEval_GetFrame(void);
void *PyObject_CallObject(void *callable, void *arguments);
void *PyObject_Type(void *object);
void *PyType_GetSlot(void *type, int slot);
ssize_t PyList_Size(void *list);
void *PyList_GetItem(void *list, ssize_t index);
void *PyErr_Occurred(void);
void PyErr_Clear(void);
void Py_DecRef(void *object);
// NOLINTEND(readability-identifier-naming)

enum { SLOT_FINALIZE = 80, FIRST_FD = 3, FDS = 125 };

/* Takes gc.get_objects, which lists only what is not frozen, and gc.unfreeze. */
__attribute__((visibility("default"))) void warm_thaw(void *get_objects, void *unfreeze);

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

/* Before 3.10, Python refuses to tell of its own types. */
static bool may_have_finalizers(void *get_objects) {
    void *objects = PyObject_CallObject(get_objects, NULL);
    bool found = !objects;
    for (ssize_t i = 0; !found && i < PyList_Size(objects); i++) {
        void *type = PyObject_Type(PyList_GetItem(objects, i));
        found = PyType_GetSlot(type, SLOT_FINALIZE) || PyErr_Occurred();
        Py_DecRef(type);
    }
    PyErr_Clear();
    Py_DecRef(objects);
    return found;
}

void warm_thaw(void *get_objects, void *unfreeze) {
    /* With a frame, the job has called its exit handlers itself, and goes on. */
    if (PyEval_GetFrame() || has_open_files() || may_have_finalizers(get_objects))
        Py_DecRef(PyObject_CallObject(unfreeze, NULL));
}
