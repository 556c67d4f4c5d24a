/* A failure, as its cause and its remedy. Functions fill one in; only main prints it. */
#pragma once

#include "base/memory.h"

enum exit_status { STATUS_OK, STATUS_FAILURE, STATUS_USAGE, STATUS_REGRESSION, STATUS_UNDECIDED };

struct error {
	enum exit_status status;
	char cause[1024];
	char remedy[1024];
	/* The command line asked for the help, which ends the run and is no failure. */
	bool is_help;
};

void error_set(struct error *err, enum exit_status status, const char *format, ...) PRINTF_LIKE(3);
void error_set_remedy(struct error *err, const char *format, ...) PRINTF_LIKE(2);

/* A call, so that the compiler lets a caller ignore the result of the macros below. */
static inline int failure(void)
{
	return -1;
}

/* Each of these evaluates to -1, so that a function can return it. */
#define fail(err, ...) (error_set(err, STATUS_FAILURE, __VA_ARGS__), failure())
#define fail_usage(err, ...) (error_set(err, STATUS_USAGE, __VA_ARGS__), failure())
#define remedy(err, ...) (error_set_remedy(err, __VA_ARGS__), failure())
/* A failure whose remedy is a fixed text. */
#define fail_with(err, advice, ...) (fail(err, __VA_ARGS__), remedy(err, "%s", advice))
#define fail_usage_with(err, advice, ...) (fail_usage(err, __VA_ARGS__), remedy(err, "%s", advice))
