/* The subcommands. Each returns the exit status, or -1 with `err` filled in. */
#pragma once

#include "base/error.h"

int cmd_latency(int argc, char **argv, struct error *err);
int cmd_matrix(int argc, char **argv, struct error *err);
int cmd_doctor(int argc, char **argv, struct error *err);
int cmd_list(int argc, char **argv, struct error *err);
int cmd_record(int argc, char **argv, struct error *err);
int cmd_sample(int argc, char **argv, struct error *err);
int cmd_live(int argc, char **argv, struct error *err);
int cmd_replay(int argc, char **argv, struct error *err);
int cmd_graph(int argc, char **argv, struct error *err);
int cmd_report(int argc, char **argv, struct error *err);
int cmd_annotate(int argc, char **argv, struct error *err);
int cmd_dump(int argc, char **argv, struct error *err);
int cmd_info(int argc, char **argv, struct error *err);
int cmd_top(int argc, char **argv, struct error *err);
int cmd_html(int argc, char **argv, struct error *err);
int cmd_cmp(int argc, char **argv, struct error *err);
/* argv[0] names valgrind's tool. */
int cmd_profile(int argc, char **argv, struct error *err);
