#include "producer-cli/client/input/case_folder.h"

#include <ctype.h>
#include <fcntl.h>
#include <fts.h>
#include <string.h>

#include "common/base/io.h"
#include "common/base/log.h"
#include "common/base/text.h"
#include "common/base/text_file.h"
#include "producer-cli/client/input/case_name.h"

#define FILE_MAX_BYTES GIB
/* Once the job is full, larger files do not wait in memory for their turn to move. */
#define HELD_MAX_BYTES (16 * KIB)

enum { ENTRIES_MAX = 10 * JOB_MAX_CASES, NAMES_SHOWN_MAX = 5 };

typedef struct CaseFile {
    const char *path; /* Within the folder. */
    CaseName name;
    bool is_paired;
} CaseFile;

typedef struct CasePair {
    const char *name;
    CaseFile *files[2]; /* By role. */
} CasePair;

typedef struct CaseFolder {
    const char *given;
    bool raw;
    LargeData *large;
    Job *job;
    Arena arena;
    LIST(CaseFile) files;
    LIST(CasePair) pairs;
    size_t held_bytes;
} CaseFolder;

/* What editors, archivers and file managers leave behind. */
static bool is_litter(const char *name) {
    return name[0] == '.' || text_ends_with(name, "~") || strcasecmp(name, "Thumbs.db") == 0 ||
           strcasecmp(name, "desktop.ini") == 0 || text_equal(name, "__MACOSX") ||
           text_ends_with(name, ":Zone.Identifier") || strncasecmp(name, "README", 6) == 0;
}

static int by_name(const FTSENT **a, const FTSENT **b) {
    return case_name_compare((*a)->fts_name, (*b)->fts_name);
}

static int take_entry(CaseFolder *folder, const FTSENT *entry, const char *root, Error *error) {
    int kind = entry->fts_info;
    const char *path = entry->fts_path + strlen(root) + 1;
    CaseName name = case_name_of(path, &folder->arena);
    if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS)
        return error_set(error, -entry->fts_errno, "%s: %s", path, strerror(entry->fts_errno));
    if (kind == FTS_D || name.role != CASE_NEITHER) {
        /* An agent may have written the folder, so a link must not hand over the caller's files. */
        AUTO(free) char *target = realpath(entry->fts_path, NULL);
        if ((kind != FTS_D && kind != FTS_F) || !target || !text_starts_with(target, root) ||
            target[strlen(root)] != '/')
            return error_set(error, -EINVAL,
                             "%s is a special file, or a link that does not lead to something in "
                             "this folder; put a copy in its place",
                             path);
    }
    if (kind != FTS_D)
        *LIST_ADD(&folder->arena, &folder->files) =
            (CaseFile){arena_text(&folder->arena, path), name};
    return 0;
}

static int find_files(CaseFolder *folder, Error *error) {
    AUTO(free) char *inside = xasprintf("%s/.", folder->given);
    AUTO(free) char *root = realpath(inside, NULL);
    FTS *walk = root ? fts_open((char *[]){root, NULL}, FTS_LOGICAL, by_name) : NULL;
    if (!walk)
        return error_errno(error, "cannot read it");
    int r = 0;
    size_t count = 0;
    for (FTSENT *entry; r == 0 && (entry = fts_read(walk));) {
        if (entry->fts_level == 0 && entry->fts_info == FTS_DNR)
            r = error_set(error, -entry->fts_errno, "%s", strerror(entry->fts_errno));
        else if (entry->fts_level == 0 || entry->fts_info == FTS_DP)
            continue;
        else if (is_litter(entry->fts_name))
            fts_set(walk, entry, FTS_SKIP);
        else if (++count > ENTRIES_MAX)
            r = error_set(error, -E2BIG, "it has over %d files", ENTRIES_MAX);
        else
            r = take_entry(folder, entry, root, error);
    }
    fts_close(walk);
    return r;
}

static int read_file(const CaseFolder *folder, const CaseFile *file, Buffer *out, Error *error) {
    AUTO(free) char *path = xasprintf("%s/%s", folder->given, file->path);
    if (folder->raw) {
        int r = file_read(AT_FDCWD, path, FILE_MAX_BYTES, out);
        return r < 0 ? error_set(error, r, "%s: %s", path, strerror(-r)) : 0;
    }
    int r = text_file_read(path, FILE_MAX_BYTES, out, error);
    if (r != -EILSEQ)
        return r;
    Error cause = *error;
    return error_set(error, r, "%s, or use --raw-cases to send its bytes as they are", cause.text);
}

/* People keep their own program's output as 1.out beside the right 1.ans, and the other way too. */
static int check_twins(const CaseFolder *folder, const CaseFile *first, const CaseFile *second,
                       Error *error) {
    AUTO(buffer_clear) Buffer one = {0};
    AUTO(buffer_clear) Buffer other = {0};
    int r;
    if ((r = read_file(folder, first, &one, error)) < 0 ||
        (r = read_file(folder, second, &other, error)) < 0 ||
        bytes_equal(buffer_bytes(&one), buffer_bytes(&other)))
        return r;
    return error_set(error, -EINVAL, "%s and %s differ, and are the %s of one case; remove one",
                     first->path, second->path,
                     first->name.role == CASE_INPUT ? "input" : "answer");
}

static const char *key_of(CaseFolder *folder, const CaseFile *file, bool loosely) {
    char *key = (char *)arena_text(&folder->arena, loosely ? file->name.loose : file->name.close);
    for (char *c = key; loosely && *c; c++)
        *c = (char)tolower((unsigned char)*c);
    return key;
}

static int pair_files(CaseFolder *folder, bool loosely, Error *error) {
    json_auto_t *places = json_object();
    LIST(CasePair) found = {0};
    FOR_EACH (file, folder->files) {
        if (file->is_paired || file->name.role == CASE_NEITHER)
            continue;
        const char *key = key_of(folder, file, loosely);
        if (!json_object_get(places, key)) {
            json_object_set_new_nocheck(places, key, json_integer((json_int_t)found.count));
            (void)LIST_ADD(&folder->arena, &found);
        }
        CasePair *pair = &found.items[json_integer_value(json_object_get(places, key))];
        CaseFile **slot = &pair->files[file->name.role];
        if (*slot && check_twins(folder, *slot, file, error) < 0)
            return -EINVAL;
        file->is_paired = *slot;
        *slot = *slot ?: file;
    }
    FOR_EACH (pair, found) {
        CaseFile *input = pair->files[CASE_INPUT];
        if (!input || !pair->files[CASE_ANSWER])
            continue;
        input->is_paired = pair->files[CASE_ANSWER]->is_paired = true;
        pair->name = loosely ? input->name.loose : input->name.close;
        *LIST_ADD(&folder->arena, &folder->pairs) = *pair;
    }
    return 0;
}

/* Lists some of the files of that role that are in no case. NULL if there is none. */
static const char *left_over(CaseFolder *folder, CaseRole role) {
    AUTO(buffer_clear) Buffer names = {0};
    size_t count = 0;
    FOR_EACH (file, folder->files)
        if (!file->is_paired && file->name.role == role && !text_equal(file->path, "a.out") &&
            count++ < NAMES_SHOWN_MAX)
            buffer_printf(&names, "%s%s", names.size ? ", " : "", file->path);
    if (count > NAMES_SHOWN_MAX)
        buffer_printf(&names, " and %zu more", count - NAMES_SHOWN_MAX);
    return arena_text(&folder->arena, names.data);
}

/* A case that was dropped in silence would change the score. */
static int check_pairs(CaseFolder *folder, Error *error) {
    bool needs_no_answers = folder->job->checker.language && folder->pairs.count == 0;
    FOR_EACH (file, folder->files) {
        if (needs_no_answers && !file->is_paired && file->name.role == CASE_INPUT) {
            file->is_paired = true;
            *LIST_ADD(&folder->arena, &folder->pairs) = (CasePair){file->name.loose, {file}};
        }
    }
    const char *names;
    if ((names = left_over(folder, CASE_INPUT)))
        return error_set(error, -ENOENT, "there is no answer for %s", names);
    if ((names = left_over(folder, CASE_ANSWER)))
        return error_set(error, -ENOENT, "there is no input for %s; it may be an empty file",
                         names);
    if (folder->pairs.count == 0)
        return error_set(error, -ENOENT,
                         "it has no cases; name them as in 1.in and 1.out, or put them in input/ "
                         "and output/");
    if (folder->pairs.count > JOB_MAX_CASES)
        return error_set(error, -E2BIG, "it has %zu cases; the most is %d", folder->pairs.count,
                         JOB_MAX_CASES);
    if ((names = left_over(folder, CASE_NEITHER)))
        say("not taken for an input or an answer: %s", names);
    return 0;
}

static int load(CaseFolder *folder, const CaseFile *file, Content *content, Error *error) {
    Job *job = folder->job;
    AUTO(buffer_clear) Buffer data = {0};
    int r = file ? read_file(folder, file, &data, error) : 0;
    if (r < 0 || !file)
        return r;
    /* Some editors leave the last line open, and a shell's `read` then drops it. */
    if (!folder->raw && job->compare != COMPARE_EXACT && data.size &&
        data.data[data.size - 1] != '\n')
        buffer_append(&data, "\n", 1);
    content->bytes = buffer_bytes(&data);
    if (large_data_prefers(folder->large, data.size) ||
        (data.size > HELD_MAX_BYTES && folder->held_bytes + data.size > JOB_MAX_BYTES))
        return large_data_move(folder->large, job, content, error);
    folder->held_bytes += data.size;
    content->bytes = arena_bytes(&job->arena, content->bytes);
    return 0;
}

static int add_case(CaseFolder *folder, const CasePair *pair, Error *error) {
    Job *job = folder->job;
    JobCase *test = LIST_ADD(&job->arena, &job->cases);
    AUTO(buffer_clear) Buffer name = {0};
    utf8_append_lossy(&name, bytes_of(pair->name[0] ? pair->name : pair->files[CASE_INPUT]->path));
    const char *tail =
        name.data + (name.size > JOB_MAX_NAME_BYTES ? name.size - JOB_MAX_NAME_BYTES : 0);
    while ((*tail & 0xc0) == 0x80) /* Inside a character. */
        tail++;
    test->name = arena_text(&job->arena, tail);
    bool is_call = job->entry_point;
    int r = load(folder, pair->files[CASE_INPUT], is_call ? &test->call : &test->input, error);
    return r < 0 ? r
                 : load(folder, pair->files[CASE_ANSWER],
                        is_call ? &test->expected : &test->expected_stdout, error);
}

static int in_natural_order(const void *a, const void *b) {
    return case_name_compare(((const CasePair *)a)->name, ((const CasePair *)b)->name);
}

int case_folder_read(const char *path, bool raw, LargeData *large, Job *job, Error *error) {
    CaseFolder folder = {path, raw, large, job};
    int r;
    if ((r = find_files(&folder, error)) < 0 || (r = pair_files(&folder, false, error)) < 0 ||
        (r = pair_files(&folder, true, error)) < 0 || (r = check_pairs(&folder, error)) < 0)
        error_wrap(error, r, "%s", path);
    else
        qsort(folder.pairs.items, folder.pairs.count, sizeof(CasePair), in_natural_order);
    for (size_t i = 0; r >= 0 && i < folder.pairs.count; i++)
        r = add_case(&folder, &folder.pairs.items[i], error);
    arena_clear(&folder.arena);
    return r;
}
