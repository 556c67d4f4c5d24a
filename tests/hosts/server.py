"""Serves `Echo` of client.py with a thread for each connection, and prints its port."""

import gc
import os
import select
import socket
import struct
import threading


def converse(connection):
    while request := connection.recv(9, socket.MSG_WAITALL):
        kind, number = struct.unpack(">cQ", request)
        if kind == b"c":
            gc.collect(0)
            os.getppid()
        if kind in b"cl":
            product = number * 6364136223846793005 % 2**64
            number = (product << 17 | product >> 47) % 2**64
        elif kind == b"n":
            number = gc.get_stats()[0]["collections"]
        elif kind == b"t":
            select.epoll().poll(number / 1000)
        elif kind == b"b":
            # Not sendall, which would hide a call that was cut short.
            number = connection.send(bytes(range(256)) * (number // 256))
            assert request.endswith(struct.pack(">Q", number)), f"sent only {number} bytes"
        elif kind == b"q":
            os._exit(0)
        connection.sendall(struct.pack(">Q", number))


# Only a counted request collects.
gc.disable()
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
while True:
    threading.Thread(target=converse, args=(listener.accept()[0],)).start()
