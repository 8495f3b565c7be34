"""Notes every attempt of a harness to reach beyond loopback. It has no other network to reach."""

import os
import sys

LOCAL = {None, "", "localhost", "127.0.0.1", "::1"}


def note(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in LOCAL:
        with open(os.environ["OUTBOUND_LOG"], "a") as log:
            print(event, host, file=log)
        raise OSError(f"{host} is beyond loopback")


sys.addaudithook(note)
