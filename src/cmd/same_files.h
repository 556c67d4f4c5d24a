/* Finds one file behind two names, before an output destroys an input or an input counts twice. */
#pragma once

#include "base/messages.h"
#include "process/target.h"

/* An output may be NULL or "-", and is then no file. */

/* An input may be a directory, whose files all count; "-", for standard input; or NULL. */
int check_not_input(const char *output, const char *input, struct error *err);
int check_not_inputs(const char *output, char *const *inputs, size_t count, struct error *err);
/* The files that a command names, and its standard input. `argv` ends with NULL. */
int check_not_in_command(const char *output, char *const *argv, struct error *err);
/* The same for a target's command, or for the scripts that its processes run. */
int check_not_target(const char *output, const struct target *target, struct error *err);
int check_outputs_differ(const char *first, const char *second, struct error *err);

/* `effect` says what comes of it. */
void warn_of_repeated_inputs(char *const *inputs, size_t count, const char *effect,
			     struct messages *messages);
