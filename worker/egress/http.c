#include "worker/egress/http.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { CHUNK_LINE_SIZE_MAX = 4096, NUMBER_DIGITS_MAX = 15 };

static Bytes skip(Bytes text, size_t size) {
    return (Bytes){text.data + size, text.size - size};
}

static bool equals(Bytes text, const char *word) {
    return text.data && text.size == strlen(word) && strncasecmp(text.data, word, text.size) == 0;
}

static bool starts_with(Bytes text, const char *word) {
    return text.size >= strlen(word) && equals((Bytes){text.data, strlen(word)}, word);
}

/* Takes what comes before the first of `marks`, or everything. The mark stays. */
static Bytes take_until(Bytes *text, const char *marks) {
    Bytes taken = {text->data, 0};
    while (taken.size < text->size && !memchr(marks, text->data[taken.size], strlen(marks)))
        taken.size++;
    *text = skip(*text, taken.size);
    return taken;
}

/* The same, but the mark goes too. Absent if there is no mark. */
static Bytes take_field(Bytes *text, char mark) {
    const char *end = text->data ? memchr(text->data, mark, text->size) : NULL;
    if (!end)
        return (Bytes){0};
    Bytes taken = {text->data, (size_t)(end - text->data)};
    *text = skip(*text, taken.size + 1);
    return taken;
}

static Bytes take_line(Bytes *text) {
    Bytes line = take_field(text, '\n');
    if (line.size > 0 && line.data[line.size - 1] == '\r')
        line.size--;
    return line;
}

static Bytes trim(Bytes text) {
    while (text.size > 0 && isblank((uint8_t)text.data[0]))
        text = skip(text, 1);
    while (text.size > 0 && isblank((uint8_t)text.data[text.size - 1]))
        text.size--;
    return text;
}

static bool is_token(Bytes text) {
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = (uint8_t)text.data[i];
        if (!isalnum(c) && (c == 0 || !strchr("!#$%&'*+-.^_`|~", c)))
            return false;
    }
    return text.size > 0;
}

/* A server might take a lone CR or a NUL for the end of a line. */
static bool has_control_code(Bytes text, char allowed) {
    for (size_t i = 0; i < text.size; i++)
        if (iscntrl((uint8_t)text.data[i]) && text.data[i] != allowed)
            return true;
    return false;
}

static bool parse_number(Bytes text, int base, uint64_t *number) {
    char digits[NUMBER_DIGITS_MAX + 1] = "";
    if (text.size == 0 || text.size > NUMBER_DIGITS_MAX)
        return false;
    memcpy(digits, text.data, text.size);
    *number = strtoull(digits, NULL, base);
    return strspn(digits, base == 10 ? "0123456789" : "0123456789abcdefABCDEF") == text.size;
}

static void append_line(Buffer *out, Bytes line) {
    buffer_append(out, line.data, line.size);
    buffer_append(out, "\r\n", 2);
}

/* The size of the head with its blank line, 0 if it is incomplete, or -EPROTO if too long. */
static ssize_t measure_head(Bytes in) {
    Bytes rest = {in.data, in.size < HTTP_HEAD_SIZE_MAX ? in.size : HTTP_HEAD_SIZE_MAX};
    for (Bytes line = take_line(&rest); line.data; line = take_line(&rest))
        if (line.size == 0)
            return rest.data - in.data;
    return in.size < HTTP_HEAD_SIZE_MAX ? 0 : -EPROTO;
}

static bool is_hop_header(Bytes name) {
    return equals(name, "connection") || equals(name, "keep-alive") || equals(name, "upgrade") ||
           starts_with(name, "proxy-");
}

/* Refuses any framing in which a server could find a second request. */
static int read_framing(Bytes name, Bytes value, bool *is_framed, HttpBody *body) {
    bool is_length = equals(name, "content-length");
    if (!is_length && !equals(name, "transfer-encoding"))
        return 0;
    if (*is_framed)
        return -EPROTO;
    *is_framed = true;
    if (is_length)
        return parse_number(value, 10, &body->left_bytes) ? 0 : -EPROTO;
    body->next = BODY_CHUNK_SIZE;
    return equals(value, "chunked") ? 0 : -EPROTO;
}

static int copy_request_headers(Bytes headers, HttpBody *body, Buffer *out, Error *error) {
    bool is_framed = false;
    for (Bytes line = take_line(&headers); line.size > 0; line = take_line(&headers)) {
        Bytes value = line;
        Bytes name = take_field(&value, ':');
        if (!is_token(name) || has_control_code(value, '\t'))
            return error_set(error, -EPROTO, "a header is malformed");
        if (read_framing(name, trim(value), &is_framed, body) < 0)
            return error_set(error, -EPROTO, "the length of the body is malformed or ambiguous");
        if (!is_hop_header(name) && !equals(name, "host"))
            append_line(out, line);
    }
    buffer_printf(out, "Connection: close\r\n\r\n");
    return 0;
}

static uint16_t default_port(const RequestHead *request) {
    if (request->is_connect)
        return 0;
    return request->is_https ? HTTPS_PORT : HTTP_PORT;
}

/* Reads the destination, and leaves the path in `target`. */
static int read_target(Bytes *target, const Host *tunnel, RequestHead *request, Error *error) {
    if (tunnel) {
        request->host = *tunnel;
        return starts_with(*target, "/") && !request->is_connect
                   ? 0
                   : error_set(error, -EPROTO, "a request in a tunnel must ask for a path");
    }
    if (!request->is_connect) {
        request->is_https = starts_with(*target, "https://");
        if (!request->is_https && !starts_with(*target, "http://"))
            return error_set(error, -EPROTO, "a proxy takes CONNECT or a whole http:// address");
        *target = skip(*target, strlen(request->is_https ? "https://" : "http://"));
    }
    Bytes authority = take_until(target, request->is_connect ? "" : "/?");
    /* What comes before an @ may be a password, which must stay out of the record. */
    if (memchr(authority.data, '@', authority.size))
        return error_set(error, -EPROTO, "a user name does not belong in the address");
    request->authority = authority;
    if (!host_parse(authority, default_port(request), &request->host))
        return error_set(error, -EPROTO, "it is not a valid host and port");
    return 0;
}

ssize_t http_read_request(Bytes in, const Host *tunnel, RequestHead *request, Buffer *out,
                          Error *error) {
    *request = (RequestHead){0};
    if (in.size > 0 && !is_token((Bytes){in.data, 1}))
        return error_set(error, -EPROTO, "the proxy speaks plain HTTP");
    ssize_t size = measure_head(in);
    if (size < 0)
        return error_set(error, -EPROTO, "the request's head is over %d bytes", HTTP_HEAD_SIZE_MAX);
    if (size == 0)
        return 0;
    Bytes version = take_line(&in);
    Bytes method = take_field(&version, ' ');
    Bytes target = take_field(&version, ' ');
    if (!is_token(method) || target.size == 0 || has_control_code(target, ' ') ||
        !(equals(version, "HTTP/1.1") || equals(version, "HTTP/1.0")))
        return error_set(error, -EPROTO, "the request line is not HTTP/1");
    request->is_connect = equals(method, "CONNECT");
    int r = read_target(&target, tunnel, request, error);
    if (r < 0 || request->is_connect)
        return r < 0 ? r : size;

    char host[HOST_TEXT_SIZE];
    host_format(&request->host, default_port(request), host);
    buffer_printf(out, "%.*s %s%.*s HTTP/1.%c\r\nHost: %s\r\n", (int)method.size, method.data,
                  starts_with(target, "/") ? "" : "/", (int)target.size, target.data,
                  version.data[version.size - 1], host);
    r = copy_request_headers(in, &request->body, out, error);
    return r < 0 ? r : size;
}

/* Writes the framing anew, without extensions or trailers, on which parsers disagree. */
static int read_chunk_line(Bytes line, HttpBody *body, Buffer *out) {
    if (body->next == BODY_CHUNK_SIZE) {
        if (!parse_number(trim(take_until(&line, ";")), 16, &body->left_bytes))
            return -EPROTO;
        buffer_printf(out, "%" PRIx64 "\r\n", body->left_bytes);
        body->next = body->left_bytes > 0 ? BODY_CHUNK_END : BODY_TRAILER;
    } else if (line.size == 0) {
        append_line(out, line);
        body->next = body->next == BODY_CHUNK_END ? BODY_CHUNK_SIZE : BODY_LAST_PART;
    } else if (body->next == BODY_CHUNK_END) {
        return -EPROTO;
    }
    return 0;
}

ssize_t http_read_body(Bytes in, HttpBody *body, Buffer *out) {
    if (body->left_bytes > 0) {
        size_t size = in.size < body->left_bytes ? in.size : body->left_bytes;
        buffer_append(out, in.data, size);
        body->left_bytes -= size;
        return (ssize_t)size;
    }
    if (body->next == BODY_LAST_PART)
        return (ssize_t)in.size;
    Bytes rest = in;
    Bytes line = take_line(&rest);
    if (!line.data)
        return in.size < CHUNK_LINE_SIZE_MAX ? 0 : -EPROTO;
    return read_chunk_line(line, body, out) < 0 ? -EPROTO : rest.data - in.data;
}

ssize_t http_read_response(Bytes in, bool *is_final, Buffer *out) {
    ssize_t size = measure_head(in);
    if (size <= 0)
        return size;
    Bytes status = take_line(&in);
    append_line(out, status);
    if (!starts_with(take_field(&status, ' '), "HTTP/1."))
        return -EPROTO;
    *is_final = !starts_with(status, "1");
    for (Bytes line = take_line(&in); line.size > 0; line = take_line(&in)) {
        Bytes value = line;
        if (!is_hop_header(take_until(&value, ":")))
            append_line(out, line);
    }
    /* Without this, a client could send its next request just as the server closes. */
    buffer_printf(out, "%s\r\n", *is_final ? "Connection: close\r\n" : "");
    return size;
}
