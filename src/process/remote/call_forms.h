/* What a stop does to each system call, and where the call has its time-out and its data. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* From the least trouble to the most. */
enum stop_effect {
	/* It waits in a call that the kernel resumes. */
	STOP_GOES_UNNOTICED,
	STOP_DELAYS_WORK,
	/* The call fails, and must be made again for the time that is left. */
	STOP_RESTARTS_CALL,
	/* io_uring's returns what it has submitted, and must be made again to wait on. */
	STOP_CUTS_CALL,
	/*
	 * While it is traced, a child's end sends a SIGCHLD that the kernel would have dropped.
	 * That goes to another thread, whose call may fail.
	 */
	STOP_MAY_WAKE_OTHERS,
	/*
	 * The call could not be mended in full, or the stop would be long in coming. Where it has
	 * data, it is still made again for the rest if a running thread turns out to be in it.
	 */
	STOP_IS_UNSAFE,
};

struct system_call {
	/* -1 for none. */
	long number;
	uint64_t arguments[6];
};

enum time_out_form {
	NO_TIME_OUT,
	TIME_OUT_IN_MILLISECONDS,
	TIME_OUT_IN_TIMESPEC,
	/* Behind io_uring_enter's extended argument. */
	TIME_OUT_OF_RING,
	/* A socket's option, if the descriptor is one. */
	TIME_OUT_OF_RECEIVING,
	TIME_OUT_OF_SENDING,
};

enum data_form {
	NO_DATA,
	/* These are followed by their size or count. */
	DATA_IN_BUFFER,
	DATA_IN_PIECES,
	DATA_IN_MESSAGE,
	/* Only a size: the kernel keeps the positions. */
	DATA_IN_FILE,
	/* A number of entries for io_uring. */
	DATA_IN_RING,
};

struct call_form {
	/* On a thread that waits in it. */
	enum stop_effect effect;
	/* Only one that would begin anew if the call were made again. */
	enum time_out_form time_out;
	enum data_form data;
	/* Indexes of arguments. The last is 0 if there are no MSG_ flags. */
	uint8_t time_out_at;
	uint8_t data_at;
	uint8_t flags_at;
	/* It is known to do no more than wait and move data: it makes no thread or mapping. */
	bool is_known;
};

struct call_form form_of_call(const struct system_call *call);
/* Whether the kernel would resume it with restart_syscall, for the time that is left. */
bool is_timed_sleep(const struct system_call *call);
/* Whether any signal may fail it, even one with no handler. */
bool fails_if_woken(const struct system_call *call);
