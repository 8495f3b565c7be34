#include "worker/run/episode/link.h"

#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "worker/jail/protocol/plan.h"

void link_send(ServeLink *link, ServeType type, unsigned slot, Bytes body) {
    ServeFrame frame = {type, (uint16_t)slot, (uint32_t)body.size};
    buffer_append(&link->out, &frame, sizeof frame);
    buffer_append(&link->out, body.data, body.size);
}

void link_send_start(ServeLink *link, unsigned slot, ServeStart start, Strings words, Pairs env) {
    AUTO(buffer_clear) Buffer body = {0};
    JailPlanHeader header = {(uint32_t)words.count, (uint32_t)env.count};
    buffer_append(&body, &start, sizeof start);
    buffer_append(&body, &header, sizeof header);
    FOR_EACH (word, words)
        buffer_append(&body, *word, strlen(*word) + 1);
    FOR_EACH (variable, env) {
        buffer_printf(&body, "%s=%s", variable->name, variable->value);
        buffer_append(&body, "", 1);
    }
    link_send(link, SERVE_START, slot, buffer_bytes(&body));
}

/* An idle episode holds no buffers. */
static void drop_start(Buffer *buffer, size_t size) {
    if (size == buffer->size)
        buffer_clear(buffer);
    else
        memmove(buffer->data, buffer->data + size, buffer->size -= size);
}

void link_flush(ServeLink *link) {
    if (link->out.size == 0)
        return;
    ssize_t size = send(link->fd, link->out.data, link->out.size, MSG_DONTWAIT | MSG_NOSIGNAL);
    link->sent_bytes += size > 0 ? (uint64_t)size : 0;
    if (size >= 0 || errno != EAGAIN)
        drop_start(&link->out, size < 0 ? link->out.size : (size_t)size);
}

bool link_receive(ServeLink *link) {
    int waiting = 0;
    ioctl(link->fd, FIONREAD, &waiting);
    size_t room = (size_t)MIN(MAX(waiting, 1), 4 * SERVE_CHUNK_BYTES);
    ssize_t size = recv(link->fd, buffer_reserve(&link->in, room), room, MSG_DONTWAIT);
    link->in.size += size > 0 ? (size_t)size : 0;
    return size > 0 || (size < 0 && errno == EAGAIN);
}

int link_next(ServeLink *link, ServeFrame *frame, Bytes *body) {
    size_t left = link->in.size - link->parsed;
    if (left >= sizeof *frame) {
        memcpy(frame, link->in.data + link->parsed, sizeof *frame);
        if (frame->type > SERVE_END || frame->slot >= SERVE_SLOTS ||
            frame->size > SERVE_CHUNK_BYTES ||
            (frame->type == SERVE_END && frame->size != sizeof(ServeEnd)))
            return -EBADMSG;
        if (left - sizeof *frame >= frame->size) {
            *body = (Bytes){link->in.data + link->parsed + sizeof *frame, frame->size};
            link->parsed += sizeof *frame + frame->size;
            return 1;
        }
    }
    drop_start(&link->in, link->parsed);
    link->parsed = 0;
    return 0;
}

void link_clear(ServeLink *link) {
    fd_close(&link->fd);
    buffer_clear(&link->in);
    buffer_clear(&link->out);
}
