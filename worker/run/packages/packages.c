#include "worker/run/packages/packages.h"

#include <string.h>

#include "common/base/text.h"
#include "worker/run/packages/index.h"
#include "worker/run/packages/lockfile.h"

#define LAYER_FOLDER "layer"

/* The install scripts' exit codes are those of sysexits.h. */
enum {
    EXIT_BAD_LOCKFILE = 65,
    EXIT_NO_INSTALLER = 69,
    EXIT_INDEX_DOWN = 75,
    MAX_QUOTED_BYTES = 600
};

extern const char pip_install_script[], npm_install_script[], toml_lock_script[];

typedef struct Installer {
    const char *name;
    const char *setting;
    const char *script;
    Pair search_paths[2]; /* A variable, and the folder to put at its front. */
} Installer;

static const Installer installers[] = {
    [LOCKFILE_PIP] = {"pip",
                      "pip-index",
                      pip_install_script,
                      {{"PYTHONPATH", JAIL_PACKAGES}, {"PATH", JAIL_PACKAGES "/bin"}}},
    [LOCKFILE_NPM] = {"npm",
                      "npm-registry",
                      npm_install_script,
                      {{"NODE_PATH", JAIL_PACKAGES "/node_modules"},
                       {"PATH", JAIL_PACKAGES "/node_modules/.bin"}}},
};

typedef struct Install {
    StepContext *context;
    const Lockfile *lockfile;
    const Limits *limits;
    const Installer *installer;
    PackageIndex index;
    RunResult run;
    Connections connections;
} Install;

/* These are read in the install's jail, since what they hold depends on the image's Python. */
static const char *const toml_names[] = {
    [LOCKFILE_UV] = "uv.lock", [LOCKFILE_PYLOCK] = "pylock.toml"};

static const Installer *installer_of(LockfileKind kind) {
    return &installers[toml_names[kind] ? LOCKFILE_PIP : kind];
}

static const char *index_of(const Settings *settings, LockfileKind kind) {
    return kind == LOCKFILE_NPM ? settings->npm_registry : settings->pip_index;
}

int packages_check_settings(const Settings *settings, Error *error) {
    AUTO(arena_clear) Arena arena = {0};
    for (LockfileKind kind = 0; kind < COUNT_OF(installers); kind++) {
        const char *text = index_of(settings, kind);
        if (text && package_index_parse(text, &arena, &(PackageIndex){0}, error) < 0)
            return error_wrap(error, -EINVAL, "%s", installers[kind].setting);
    }
    FOR_EACH (host, settings->package_hosts)
        if (!egress_hosts_cover((Strings){host, 1}, *host))
            return error_set(error, -EINVAL, "package-hosts: \"%s\" is not HOST[:PORT]", *host);
    return 0;
}

static void add_file(JailFiles *files, const char *path, const Buffer *content, Arena *arena) {
    *LIST_ADD(arena, files) = (JailFile){
        .path = path, .content = arena_bytes(arena, buffer_bytes(content)), .writable = true};
}

static int installer_files(const Lockfile *lockfile, Arena *arena, JailFiles *files, Error *error) {
    const char *toml_name = toml_names[lockfile->kind];
    if (toml_name) {
        *LIST_ADD(arena, files) = (JailFile){toml_name, .content = bytes_of(lockfile->text)};
        *LIST_ADD(arena, files) = (JailFile){"toml_lock.py", .content = bytes_of(toml_lock_script)};
        return 0;
    }
    AUTO(buffer_clear) Buffer lock = {0};
    AUTO(buffer_clear) Buffer manifest = {0};
    bool is_pip = lockfile->kind == LOCKFILE_PIP;
    int code = is_pip ? lockfile_clean_pip(lockfile->text, &lock, error)
                      : lockfile_clean_npm(lockfile->text, &lock, &manifest, error);
    add_file(files, is_pip ? "requirements.txt" : LAYER_FOLDER "/package-lock.json", &lock, arena);
    if (!is_pip)
        add_file(files, LAYER_FOLDER "/package.json", &manifest, arena);
    return code;
}

bool packages_check(const Settings *settings, const Lockfile *lockfile, Result *result) {
    const Installer *installer = installer_of(lockfile->kind);
    AUTO(arena_clear) Arena arena = {0};
    Error error;
    if (!index_of(settings, lockfile->kind))
        result_set(result, STATUS_REJECTED, "no_package_index",
                   "This worker installs no %s packages, because its %s is not set.",
                   installer->name, installer->setting);
    else if (installer_files(lockfile, &arena, &(JailFiles){0}, &error) < 0)
        result_set(result, STATUS_REJECTED, "invalid_lockfile", "lockfile: %s.", error.text);
    else
        return true;
    return false;
}

/* An install that met a limit may have left things out, and other jobs would inherit that. */
static bool met_limit(const RunResult *run) {
    return run->limits_hit.count > (strings_contain(run->limits_hit, "output") ? 1 : 0);
}

static int run_installer(void *argument, Jail **out, Error *error) {
    Install *install = argument;
    StepContext *context = install->context;
    const Settings *settings = context->services->policy->settings;
    const PackageIndex *index = &install->index;
    const char *argv[] = {"/bin/sh", "-c", install->installer->script, "install", index->url};
    Step step = {.kind = STEP_LAYER,
                 .limits = install->limits,
                 .argv = {argv, COUNT_OF(argv)},
                 .scratch_exec = true,
                 .keep_scratch = true,
                 .login = index->login,
                 .connections = &install->connections};
    installer_files(install->lockfile, &context->arena, &step.files, NULL);
    AUTO(buffer_clear) Buffer certificate = {0};
    if (index->login && index->login->is_https) {
        package_index_certify(index, &certificate);
        add_file(&step.files, "index.pem", &certificate, &context->arena);
    }
    *LIST_ADD(&context->arena, &step.hosts) = index->host;
    FOR_EACH (host, settings->package_hosts)
        *LIST_ADD(&context->arena, &step.hosts) = *host;

    AUTO(jail_close) Jail *jail = step_run(context, &step, &install->run);
    if (install->run.status != STATUS_OK || met_limit(&install->run))
        return error_set(error, -ENOEXEC, "the install failed");
    *out = TAKE(jail);
    return 0;
}

/* The end of what the installer said, on one line. */
static const char *last_words(Bytes text, Arena *arena) {
    AUTO(buffer_clear) Buffer words = {0};
    AUTO(buffer_clear) Buffer quoted = {0};
    for (size_t i = 0; i < text.size; i++) {
        bool is_space = strchr(" \t\r\n", text.data[i]);
        if (!is_space || (words.size > 0 && words.data[words.size - 1] != ' '))
            buffer_append(&words, is_space ? " " : &text.data[i], 1);
    }
    Bytes kept = buffer_bytes(&words);
    kept.size -= kept.size > 0 && kept.data[kept.size - 1] == ' ';
    if (kept.size > MAX_QUOTED_BYTES) {
        kept = (Bytes){kept.data + kept.size - MAX_QUOTED_BYTES, MAX_QUOTED_BYTES};
        buffer_printf(&quoted, "...");
    }
    text_append_escaped(&quoted, kept, "");
    return arena_bytes(arena, buffer_bytes(&quoted)).data;
}

static const char *refusal_advice(const Install *install) {
    FOR_EACH (connection, install->connections)
        if (!connection->allowed)
            return arena_printf(
                &install->context->arena,
                " The install could not reach %s:%d; see the worker's package-hosts.",
                connection->host, (int)connection->port);
    return "";
}

static void explain_failure(const Install *install, Result *result) {
    StepContext *context = install->context;
    const RunResult *run = &install->run;
    const char *name = install->installer->name;
    const char *words = last_words(run->err.kept, &context->arena);
    int64_t exit_code = long_or(run->exit_code, 0);
    result->build = arena_alloc(&result->arena, 1, sizeof *result->build);
    *result->build = *run;
    if (exit_code == EXIT_NO_INSTALLER || text_equal(run->reason, "command_not_found"))
        result_set(result, STATUS_REJECTED, "no_installer",
                   "Image %s has no %s or no /bin/sh, so it cannot install this lockfile.",
                   context->plan->image, name);
    else if (!status_is_verdict(run->status))
        result_set(result, run->status, run->reason, "%s", run->message);
    else if (exit_code == EXIT_BAD_LOCKFILE && toml_names[install->lockfile->kind])
        result_set(result, STATUS_REJECTED, "invalid_lockfile", "lockfile: %s.", words);
    else if (exit_code == EXIT_INDEX_DOWN)
        result_set(result, STATUS_ERROR, "package_index_failed", "The worker's %s failed: %s%s",
                   install->installer->setting, words, refusal_advice(install));
    else if (met_limit(run))
        result_set(result, STATUS_REJECTED, "install_limit",
                   "Installing the lockfile needs more than build_limits.%s allows.",
                   run->limits_hit.items[text_equal(run->limits_hit.items[0], "output")]);
    else
        result_set(result, STATUS_REJECTED, "install_failed",
                   "%s could not install the lockfile: %s%s", name, words, refusal_advice(install));
}

static Sha256 layer_key(const Install *install) {
    const StepContext *context = install->context;
    const Lockfile *lockfile = install->lockfile;
    const char *toml_name = toml_names[lockfile->kind];
    AUTO(free)
    char *text =
        xasprintf("packages 1\n%s\n%s\n%s\n%s%s%s", context->image->digest,
                  sha256_of(bytes_of(lockfile->text)).hex, install->index.url,
                  install->installer->script, toml_name ?: "", toml_name ? toml_lock_script : "");
    return sha256_of(bytes_of(text));
}

/* `import` ignores NODE_PATH, and looks only for a node_modules beside or above the code. */
static void link_node_modules(Program *program, Arena *arena) {
    FOR_EACH (file, program->files)
        if (text_equal(file->path, "node_modules") || text_starts_with(file->path, "node_modules/"))
            return;
    *LIST_ADD(arena, &program->files) =
        (JailFile){"node_modules", JAIL_FILE_SYMLINK, bytes_of(JAIL_PACKAGES "/node_modules"),
                   .writable = true};
}

bool packages_provide(const Lockfile *lockfile, Program *program, StepContext *context,
                      Result *result, const char **digest) {
    const Settings *settings = context->services->policy->settings;
    const Installer *installer = installer_of(lockfile->kind);
    Install install = {context, lockfile, &program->plan->build_limits, installer};
    /* packages_check_settings has accepted it. */
    package_index_parse(index_of(settings, lockfile->kind), &context->arena, &install.index, NULL);
    LayerRecipe recipe = {.key = layer_key(&install),
                          .build = run_installer,
                          .folder = LAYER_FOLDER,
                          .cancel_fd = context->cancel_fd,
                          .context = &install,
                          .is_single_use = settings->rebuild_packages};
    Error error;
    int code = layer_obtain(settings, &recipe, &program->packages, &error);
    if (code == -ENOEXEC)
        explain_failure(&install, result);
    else if (code == -ECANCELED)
        result_set(result, STATUS_CANCELLED, "cancelled", "The job was cancelled.");
    else if (code == -EFBIG)
        result_set(result, STATUS_REJECTED, "packages_too_large",
                   "The packages do not fit the worker's package-cache: %s.", error.text);
    else if (code < 0)
        result_set(result, STATUS_ERROR, "host_failed", "%s.", error.text);
    if (code < 0)
        return false;
    *digest = arena_printf(&result->arena, DIGEST_PREFIX "%s", recipe.key.hex);
    for (size_t i = 0; i < COUNT_OF(installer->search_paths); i++)
        *LIST_ADD(&context->arena, &program->variables.search_paths) = installer->search_paths[i];
    if (lockfile->kind == LOCKFILE_NPM)
        link_node_modules(program, &context->arena);
    return true;
}
