/*
 * Importing an image. It is put together out of sight and then renamed into place, so a job sees
 * the old image or the new one. These calls fork: make them before any thread starts.
 */
#pragma once

#include "common/settings/settings.h"
#include "common/store/image/catalog.h"

typedef struct ImageRequest {
    const char *name;
    const char *source;
    Strings env;        /* NAME=VALUE, added to the image's own variables. */
    bool keep_existing; /* Do nothing if the name was already imported from this source. */
} ImageRequest;

/* `out` points into `arena` and `request`. */
int image_import(const Settings *settings, const ImageRequest *request, Arena *arena,
                 ImageRecord *out, Error *error);

/* Checks the form of the `images` setting. */
int images_check_listed(const Settings *settings, Error *error);
/* Imports those images in the setting that are not here yet, and logs each. */
int images_import_listed(const Settings *settings, Error *error);
