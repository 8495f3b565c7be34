/* The console's own files. They hold no data, so they need no token. */
#include <string.h>

#include "common/base/text.h"
#include "producer-cli/gateway/api/exchange.h"

/* Only these files run, nothing is loaded from elsewhere, and no text can be made into markup. */
#define POLICY                                                                                     \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "              \
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "            \
    "require-trusted-types-for 'script'; trusted-types 'none'"

/* The name and the text of each file in gateway/console, up to a NULL. */
extern const char *const console_files[][2];

static const char *type_of(const char *name) {
    return text_ends_with(name, ".js")    ? "text/javascript; charset=utf-8"
           : text_ends_with(name, ".css") ? "text/css; charset=utf-8"
           : text_ends_with(name, ".svg") ? "image/svg+xml"
                                          : "text/html; charset=utf-8";
}

static void send_file(Exchange *exchange) {
    const char *name = exchange->captures.count ? exchange->captures.items[0] : "index.html";
    HttpRequest *http = exchange->http;
    if (!exchange->captures.count && !http->is_folder) { /* The page's links are relative. */
        http_refuse(http, 404, "the console is at this address with a / at its end");
        return;
    }
    http_add_header(http, "Content-Security-Policy", POLICY);
    http_add_header(http, "Cross-Origin-Opener-Policy", "same-origin");
    http_add_header(http, "Referrer-Policy", "no-referrer");
    for (size_t i = 0; console_files[i][0]; i++) {
        if (strcmp(console_files[i][0], name) == 0) {
            http_answer(http, 200, type_of(name), bytes_of(console_files[i][1]));
            return;
        }
    }
    http_refuse(http, 404, "the console has no such file");
}

const Route console_routes[] = {
    {"GET", "/", send_file, .is_open = true},
    {"GET", "/console/{file}", send_file, .is_open = true},
    {0},
};
