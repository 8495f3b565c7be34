/*
 * The login to a package index. An install's proxy holds it and adds it to requests, so that it
 * never enters the jail where packages run their own code. That code can send requests too, so
 * only those that read a package get the login. No I/O.
 */
#pragma once

#include "worker/egress/host.h"

enum { LOGIN_PATH_SIZE = 1024, LOGIN_AUTHORIZATION_SIZE = 8192, LOGIN_IDENTITY_SIZE = 2048 };

typedef struct IndexLogin {
    Host host; /* With port 0, there is no login. */
    bool is_https;
    char path[LOGIN_PATH_SIZE]; /* Of the index, decoded, with a slash at each end. */
    char authorization[LOGIN_AUTHORIZATION_SIZE];
    char identity[LOGIN_IDENTITY_SIZE]; /* For HTTPS: see tls_server.h. */
} IndexLogin;

bool login_is_for(const IndexLogin *login, const Host *host);

/*
 * `head` is one that http_read_request wrote, for a request with no body. If it asks for a
 * package's page or file, it gets the login, and loses the headers that could change its meaning.
 */
bool login_add(const IndexLogin *login, Buffer *head);

/* Takes the cookies out of a response's head, since a session is as good as the login. */
void login_drop_cookies(Buffer *head);
