/* The subcommands. Each returns the exit status, or -1 with `err` filled in. */
#pragma once

#include "base/error.h"

int cmd_latency(int argc, char **argv, struct error *err);
int cmd_matrix(int argc, char **argv, struct error *err);
int cmd_doctor(int argc, char **argv, struct error *err);
int cmd_list(int argc, char **argv, struct error *err);
