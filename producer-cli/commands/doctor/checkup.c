#include "producer-cli/commands/doctor/checkup.h"

#include <stdarg.h>

#include "producer-cli/commands/output/print.h"

void checkup_report(Checkup *checkup, Finding finding, const char *subject, const char *format,
                    ...) {
    static const char *const words[] = {"ok", "warning", "FAILED"};
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    print_line("%-8s %s: %s", words[finding], subject, text);
    fflush(stdout);
    checkup->findings[finding]++;
}
