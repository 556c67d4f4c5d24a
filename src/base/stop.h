/* Ctrl-C, SIGTERM and SIGHUP as a request to finish cleanly. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Makes a closed pipe or a file size limit an error of the write, not a signal. */
void ignore_write_signals(void);
/* From here on the signals only set a flag. One that comes a second after the first ends us. */
void catch_stop_signals(void);
bool stop_is_requested(void);
/* When, by monotonic_ns. */
int64_t stop_request_ns(void);
/* Until an engine starts nothing is changed, so a request soon ends us, however long the work. */
void begin_preparation(void);
void end_preparation(void);
/* Lets the signals end us again. */
void release_stop_signals(void);
/* For a child about to exec: puts back the dispositions that rust_perf was started with. */
void restore_signals(void);

/*
 * Sleeps until the deadline, a stop request, or input on a descriptor; negative ones are skipped.
 * It may return early, so call it in a loop.
 */
void wait_for_input(const int *fds, size_t count, int64_t deadline_ns);

/* `tidy` then runs before a crash, a fatal signal or a second stop request ends us. It must be safe
 * in a handler. */
void before_sudden_exit(void (*tidy)(void));
