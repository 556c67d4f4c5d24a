"""Usage: client.py PROTOCOL ADDRESS load|counted COUNT|counter|quit

The client of each server. ADDRESS is a port on loopback, or a socket's path.
`load` checks answers, bytes and timers until the file "stop" is there, and prints what was wrong.
`counted` makes requests of a kind that the load never makes, and `counter` prints how many of
them the server has seen.
"""

import os
import socket
import struct
import sys
import threading
import time

SLOWDOWN = int(os.environ["SLOWDOWN"])
# nginx.conf has this time too.
TIMER_MS = 2500
# A server may read its clock in whole ticks.
EARLY_MS = 5
# A time-out that begins anew is late by as much as had passed of it.
TIMER_LATE_MS = 700 * SLOWDOWN
# Less than the time for which a tracer is stopped.
ANSWER_LATE_MS = 1500 * SLOWDOWN
# More than a socket holds, so that the server has to wait in the middle of it.
BULK = bytes(range(256)) * 32768


def expect(got, wanted):
    if got != wanted:
        raise ValueError(f"expected {wanted!r:.60}, got {got!r:.60}")


class Connection:
    def __init__(self, address):
        is_port = address.isdigit()
        self.socket = socket.socket(socket.AF_INET if is_port else socket.AF_UNIX)
        self.socket.settimeout(30 * SLOWDOWN)
        self.socket.connect(("127.0.0.1", int(address)) if is_port else address)
        self.input = self.socket.makefile("rb")

    def read(self, size):
        data = self.input.read(size)
        expect(f"{len(data)} bytes", f"{size} bytes")
        return data


class Echo(Connection):
    """A request is a letter and a 64-bit number, and its reply ends with such a number."""

    def ask(self, kind, number, body=b""):
        self.socket.sendall(struct.pack(">cQ", kind, number))
        expect(self.read(len(body)), body)
        return int.from_bytes(self.read(8), "big")

    def answer(self, number, kind=b"l"):
        product = number * 6364136223846793005 % 2**64
        expect(self.ask(kind, number), (product << 17 | product >> 47) % 2**64)

    def bulk(self):
        expect(self.ask(b"b", len(BULK), BULK), len(BULK))

    def timer(self):
        expect(self.ask(b"t", TIMER_MS), TIMER_MS)

    def counted(self, number):
        self.answer(number, b"c")

    def counter(self):
        return self.ask(b"n", 0)

    def quit(self):
        self.socket.sendall(struct.pack(">cQ", b"q", 0))
        expect(self.input.read(), b"")


class Nginx(Connection):
    def ask(self, path, method="GET", body=b""):
        head = f"{method} {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n\r\n"
        self.socket.sendall(head.encode() + body)
        expect(self.input.readline()[:10], b"HTTP/1.1 2")
        size = 0
        while line := self.input.readline().strip():
            if line.startswith(b"Content-Length:"):
                size = int(line.split()[1])
        return self.read(size)

    def answer(self, number):
        expect(self.ask(f"/answer?{number}"), b"%d" % number)

    def bulk(self):
        path = f"/files/{threading.current_thread().name}"
        self.ask(path, "PUT", BULK)
        expect(self.ask(path), BULK)

    def timer(self):
        # It hangs up on a client that says nothing.
        expect(self.input.read(), b"")

    def counted(self, number):
        expect(self.ask(f"/counted?{number}"), b"%d" % number)

    def counter(self):
        with open("counted.log") as log:
            return len(log.readlines())


class Redis(Connection):
    def ask(self, *words):
        words = [word if isinstance(word, bytes) else str(word).encode() for word in words]
        parts = b"".join(b"$%d\r\n%s\r\n" % (len(word), word) for word in words)
        self.socket.sendall(b"*%d\r\n%s" % (len(words), parts))
        line = self.input.readline().strip()
        return self.read(int(line[1:]) + 2)[:-2] if line.startswith(b"$") else line

    def store(self, value):
        key = threading.current_thread().name
        expect(self.ask("SET", key, value), b"+OK")
        expect(self.ask("GET", key), value)

    def answer(self, number):
        self.store(b"%d" % number)
        expect(self.ask("EVAL", "return ARGV[1] * 3", 0, number), b":%d" % (number * 3))

    def bulk(self):
        self.store(BULK)

    def timer(self):
        expect(self.ask("BLPOP", "nothing", TIMER_MS / 1000), b"*-1")

    def counted(self, number):
        expect(self.ask("INCR", f"counted{os.getpid()}"), b":%d" % (number + 1))

    def counter(self):
        stats = self.ask("INFO", "commandstats").partition(b"cmdstat_incr:calls=")[2]
        return int(stats.split(b",")[0] or 0)


class Postgres(Connection):
    def __init__(self, address):
        super().__init__(address)
        self.exchange(b"", b"\0\3\0\0user\0tester\0database\0postgres\0\0")

    def exchange(self, kind, body):
        """Returns the value of the last row, which has one column."""
        self.socket.sendall(kind + struct.pack(">I", len(body) + 4) + body)
        value = None
        while kind != b"Z":
            kind, size = struct.unpack(">cI", self.read(5))
            body = self.read(size - 4)
            if kind == b"E":
                raise ValueError(body)
            if kind == b"D":
                value = body[6:]
        return value

    def ask(self, statement):
        return self.exchange(b"Q", statement.encode() + b"\0")

    def answer(self, number):
        self.ask(f"update accounts set balance = balance + (id * 2 - 1) * {number}")
        expect(self.ask(f"select sum(balance) + {number} from accounts"), b"%d" % number)

    def bulk(self):
        expect(self.ask("select repeat('01234567', 1048576)"), b"01234567" * 1048576)

    def timer(self):
        expect(self.ask(f"select pg_sleep({TIMER_MS / 1000})"), b"")

    def counted(self, number):
        self.ask("select nextval('counted')")

    def counter(self):
        return int(self.ask("select case when is_called then last_value else 0 end from counted"))


PROTOCOLS = {"echo": Echo, "nginx": Nginx, "redis": Redis, "postgres": Postgres}


class Load:
    def __init__(self, connect):
        self.connect = connect
        self.faults = []
        self.stalled_ms = 0

    def watch_for_stalls(self):
        """What keeps this untraced process waiting is the machine's fault, and no tracer's."""
        while True:
            began = time.monotonic()
            time.sleep(0.1)
            self.stalled_ms += (time.monotonic() - began) * 1000 - 100

    def report(self, fault):
        self.faults.append(fault)
        print(time.strftime("%T"), fault, flush=True)

    def timed(self, what, action, wanted_ms, late_ms):
        began, stalled_before_ms = time.monotonic(), self.stalled_ms
        action()
        took_ms = (time.monotonic() - began) * 1000
        if took_ms > wanted_ms + late_ms:
            # Lets the watch add a stall that has only just ended.
            time.sleep(0.1)
        limit_ms = wanted_ms + late_ms + self.stalled_ms - stalled_before_ms
        if not wanted_ms - EARLY_MS <= took_ms <= limit_ms:
            self.report(f"{what} took {took_ms:.0f} ms")

    def timer(self):
        what = f"a timer of {TIMER_MS} ms"
        self.timed(what, lambda: self.connect().timer(), TIMER_MS, TIMER_LATE_MS)

    def requests(self):
        end = time.monotonic() + TIMER_MS / 1000
        while time.monotonic() < end:
            connection = self.connect()
            self.timed("a long reply", connection.bulk, 0, 2 * ANSWER_LATE_MS)
            for number in range(100):
                self.timed("an answer", lambda: connection.answer(number), 0, ANSWER_LATE_MS)
                time.sleep(0.003)

    def side_by_side(self, *actions):
        threads = [threading.Thread(target=action, name=f"client{index}")
                   for index, action in enumerate(actions)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def run(self):
        threading.excepthook = lambda failure: self.report(repr(failure.exc_value))
        threading.Thread(target=self.watch_for_stalls, daemon=True).start()
        while len(self.faults) < 10:
            self.side_by_side(self.requests, self.requests, self.timer)
            if os.path.exists("stop"):
                break
            # Each request makes an event loop work out its time-out afresh, which would hide one
            # that a tracer has restarted. So this timer runs in silence.
            self.side_by_side(self.timer)
        return bool(self.faults)


def main(protocol, address, action, count=0):
    def connect():
        return PROTOCOLS[protocol](address)

    if action == "load":
        sys.exit(Load(connect).run())
    connection = connect()
    if action == "counter":
        print(connection.counter())
    elif action == "quit":
        connection.quit()
    else:
        for number in range(int(count)):
            connection.counted(number)


main(*sys.argv[1:])
